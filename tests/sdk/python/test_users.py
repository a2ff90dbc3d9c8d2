"""Every way of asking for text works for a signed-in user, and each SDK shows a refusal's sentence."""

import base64
import hmac
import json
import time
import urllib.request

import pytest
from processes import gateway
from surfaces import SURFACES, Interactions

SECRET = "a-secret-of-at-least-thirty-two-bytes"
SETTINGS = f"""
upstreams.openai.api_key = "held"
upstreams.anthropic.api_key = "held"
upstreams.gemini.api_key = "held"
upstreams.azure.api_key = "held"
plans.default = {{ requests = "2/month", tokens = "1M/month" }}

[users]
jwt_secret = "{SECRET}"
issuer = "us"
audience = "app"
models = ["for-users"]
"""

both_ways = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


def token(user):
    def encode(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    claims = {"sub": user, "iss": "us", "aud": "app", "exp": int(time.time()) + 3600}
    signed = b".".join(encode(json.dumps(part).encode()) for part in ({"alg": "HS256"}, claims))
    return (signed + b"." + encode(hmac.digest(SECRET.encode(), signed, "sha256"))).decode()


@pytest.fixture(scope="module")
def url(sim, tmp_path_factory):
    folder = tmp_path_factory.mktemp("users")
    (folder / "paceline.toml").write_text(SETTINGS)
    with gateway(sim, folder, f"--config={folder}/paceline.toml") as address:
        yield address


@pytest.fixture(params=SURFACES, ids=lambda surface: surface.__name__)
def sdk(request, url, model):
    surface = request.param(url, "for-users")
    surface.options["api_key"] = token(model)
    return surface


def used(sdk):
    headers = {"authorization": f"Bearer {sdk.options['api_key']}"}
    while True:
        with urllib.request.urlopen(urllib.request.Request(f"{sdk.url}/paceline/quota", headers=headers)) as reply:
            quota = json.load(reply)
        if not quota["in_flight"]:
            return [limit["used"] for limit in quota["limits"]]


@both_ways
def test_images_and_tools_pass_until_the_quota_is_spent(sdk, stream):
    assert sdk.ask(stream, image=True).output_tokens == 40
    assert sdk.ask(stream, tool=True).tool_calls == [("weather", {"city": "example"})]
    with pytest.raises(sdk.errors["rate_limit"], match="You have reached your usage limit"):
        sdk.ask(stream)
    requests, tokens = used(sdk)
    assert requests == 2
    # Less than one reservation, so both calls were settled.
    assert 40 < tokens < 4096


def test_an_error_inside_a_stream_becomes_the_busy_sentence(sdk, sim):
    sim.order(sdk.model, "error_after_content")
    if isinstance(sdk, Interactions):
        # This client hands an error over as an event.
        *_, last = sdk.client.interactions.create(model=sdk.model, input="Hello", stream=True)
        assert last.error.message.startswith("The AI service is busy")
    else:
        with pytest.raises(Exception, match="The AI service is busy"):
            sdk.ask(stream=True)
