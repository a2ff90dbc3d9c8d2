"""Which key each provider gets, when calls fall back and when SDKs follow links."""

import http.client
import io
import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anthropic
import openai
import pytest
from google import genai
from processes import gateway

TOKEN = "service-token"
MESSAGES = [{"role": "user", "content": "Hello"}]
SETTINGS = f"""
service_token = "{TOKEN}"
upstreams.anthropic.api_key = "held-anthropic"
upstreams.gemini.api_key = "held-gemini"
routes.light = ["openai/gpt-first", "anthropic/claude-second", "gemini/gemini-third"]
"""


class Provider(ThreadingHTTPServer):
    """The simulator at an address of its own, which remembers every request."""

    def __init__(self, sim):
        super().__init__(("127.0.0.1", 0), Relay)
        self.sim, self.heads, self.bodies = sim, [], []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def saw(self, text):
        return any(text in head for head in self.heads)


class Relay(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.heads.append(f"{self.path}\n{self.headers}")
        self.server.bodies.append(body)
        upstream = http.client.HTTPConnection(self.server.sim.url.removeprefix("http://"))
        upstream.request(self.command, self.path, body, dict(self.headers))
        reply = upstream.getresponse()
        self.send_response_only(reply.status)
        for name, value in reply.getheaders():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply.read())
        upstream.close()

    do_GET = do_POST


class Providers(dict):
    def upstreams(self):
        return [f"--upstream={name}=http://127.0.0.1:{server.server_port}" for name, server in self.items()]


@contextmanager
def serving(sim, folder, settings):
    providers = Providers({name: Provider(sim) for name in ("openai", "anthropic", "gemini")})
    (folder / "paceline.toml").write_text(settings)
    with gateway(providers, folder, f"--config={folder}/paceline.toml") as url:
        yield url, providers
    for provider in providers.values():
        provider.shutdown()
        provider.server_close()


@pytest.fixture
def held(sim, tmp_path):
    with serving(sim, tmp_path, SETTINGS) as running:
        yield running


def test_no_key_crosses_providers(held, sim):
    url, providers = held
    client = openai.OpenAI(
        base_url=f"{url}/openai/v1",
        api_key="callers-key",
        organization="callers-organization",
        project="callers-project",
        default_query={"key": "callers-query"},
        default_headers={"x-paceline-token": TOKEN, "openai-beta": "callers-beta"},
    )
    sim.order("gpt-first")
    sim.order("claude-second")
    reply = client.chat.completions.with_raw_response.create(model="light", messages=MESSAGES)
    assert (reply.headers["x-paceline-served-by"], reply.parse().model) == ("gemini/gemini-third", "gemini-third")
    assert sim.calls("claude-second")[-1]["dialect"] == "anthropic"

    secrets = ["callers-", "held-anthropic", "held-gemini", TOKEN]
    seen = {name: [secret for secret in secrets if provider.saw(secret)] for name, provider in providers.items()}
    assert seen == {"openai": ["callers-"], "anthropic": ["held-anthropic"], "gemini": ["held-gemini"]}
    for provider, model in zip(providers.values(), (b"gpt-first", b"claude-second", b"gemini-third"), strict=True):
        assert provider.bodies == [reply.http_request.content.replace(b"light", model)]


def test_a_caller_without_the_token_spends_no_held_key(held, sim):
    url, providers = held
    client = openai.OpenAI(base_url=f"{url}/openai/v1", api_key="callers-key")
    sim.order("gpt-first", error="billing")
    with pytest.raises(openai.RateLimitError):
        client.chat.completions.create(model="light", messages=MESSAGES)
    with pytest.raises(openai.AuthenticationError):
        client.chat.completions.create(model="light", messages=MESSAGES, extra_headers={"x-paceline-token": "guess"})
    assert providers["anthropic"].heads == providers["gemini"].heads == []


def test_the_token_reaches_held_keys_through_an_upstream_that_has_none(held):
    url, providers = held
    client = openai.OpenAI(base_url=f"{url}/openai/v1", api_key=TOKEN)
    assert client.chat.completions.create(model="light", messages=MESSAGES).model == "claude-second"
    with pytest.raises(openai.AuthenticationError):
        client.chat.completions.create(model="gpt-first", messages=MESSAGES)
    with pytest.raises(openai.AuthenticationError):
        client.models.list()
    assert providers["openai"].heads == []


def ended_batch(sim, batches, model):
    sim.set_batching(time_s=0)
    params = {"model": model, "max_tokens": 9, "messages": MESSAGES}
    id = batches.create(requests=[{"custom_id": "a", "params": params}]).id
    while batches.retrieve(id).processing_status != "ended":
        time.sleep(0.05)
    return id


def test_batch_results_come_through_the_gateway(held, sim, model):
    url, providers = held
    client = anthropic.Anthropic(base_url=f"{url}/anthropic", api_key=TOKEN)
    for batches in (client.messages.batches, client.beta.messages.batches):
        id = ended_batch(sim, batches, model)
        assert [line.result.type for line in batches.results(id)] == ["succeeded"]
        assert batches.list().data[0].results_url == f"/v1/messages/batches/{id}/results"
    assert not providers["anthropic"].saw(TOKEN)


def test_a_file_is_uploaded_though_the_sdk_sends_no_token_with_its_bytes(held):
    url, providers = held
    client = genai.Client(api_key=TOKEN, http_options={"base_url": f"{url}/gemini"})
    # More than one chunk.
    file = client.files.upload(file=io.BytesIO(bytes(9 << 20)), config={"mime_type": "text/plain"})
    assert file.size_bytes == 9 << 20
    assert not file.uri.startswith(url)
    assert ["held-gemini" in head for head in providers["gemini"].heads] == [True, False, False]
    assert not providers["gemini"].saw(TOKEN)
    assert not providers["gemini"].saw("paceline")


def test_links_are_untouched_where_no_key_is_held(sim, tmp_path, model):
    with serving(sim, tmp_path, "") as (url, providers):
        batches = anthropic.Anthropic(base_url=f"{url}/anthropic", api_key=model).messages.batches
        reply = batches.with_raw_response.retrieve(ended_batch(sim, batches, model))
        link = json.loads(reply.http_response.read())["results_url"]
        assert link.startswith(f"http://127.0.0.1:{providers['anthropic'].server_port}/")
