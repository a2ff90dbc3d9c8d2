"""Every way of asking for text works through the gateway, plain and streamed."""

import httpx2
import pytest
from surfaces import SURFACES

ANSWER = " ".join(["Go at the pace of the line now."] * 5)
HOPELESS = [(surface, error) for surface in SURFACES for error in surface.errors if error != "rate_limit"]
BROKEN_CONNECTION = (httpx2.RemoteProtocolError, httpx2.ReadError)

both_ways = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


@pytest.fixture(params=SURFACES, ids=lambda surface: surface.__name__)
def sdk(request, url, model):
    return request.param(url, model)


@both_ways
def test_text_and_usage_arrive(sdk, sim, stream):
    reply = sdk.ask(stream)
    assert (reply.text, reply.output_tokens) == (ANSWER, 40)
    assert [(call["stream"], call["ending"]) for call in sim.calls(sdk.model)] == [(stream, "answered")]


@both_ways
def test_a_tool_is_called(sdk, stream):
    assert sdk.ask(stream, tool=True).tool_calls == [("weather", {"city": "example"})]


@both_ways
def test_an_image_reaches_the_provider(sdk, sim, stream):
    assert sdk.ask(stream, image=True).text == ANSWER
    assert [call["images"] for call in sim.calls(sdk.model)] == [1]


@both_ways
@pytest.mark.parametrize(("sdk", "error"), HOPELESS, indirect=["sdk"])
def test_a_hopeless_call_raises_the_usual_exception_after_one_attempt(sdk, sim, stream, error):
    sim.order(sdk.model, error=error, times=100)
    with pytest.raises(sdk.errors[error]) as raised:
        sdk.ask(stream)
    assert raised.type is sdk.errors[error]
    assert raised.value.response.headers["x-paceline-class"] == error
    assert sim.endings(sdk.model) == ["refused"]


def test_a_rate_limit_is_waited_out_unseen(sdk, sim):
    sim.order(sdk.model, error="rate_limit", wait_s=0.3)
    assert sdk.ask().text == ANSWER
    refused, answered = sim.calls(sdk.model)
    assert answered["at_s"] - refused["at_s"] >= 0.299


def test_an_error_after_the_opening_events_is_retried_unseen(sdk, sim):
    sim.order(sdk.model, "error_after_opening")
    assert sdk.ask(stream=True).text == ANSWER
    assert sim.endings(sdk.model) == ["refused", "answered"]


@pytest.mark.parametrize("fault", ["cut", "truncate"])
def test_half_a_stream_never_looks_whole_and_is_not_replayed(sdk, sim, fault):
    sim.order(sdk.model, fault)
    with pytest.raises(Exception) as raised:  # noqa: PT011 (some SDKs wrap the cause, which is checked below)
        sdk.ask(stream=True)
    assert any(isinstance(error, BROKEN_CONNECTION) for error in (raised.value, raised.value.__cause__))
    assert sim.endings(sdk.model) == ["broken"]
