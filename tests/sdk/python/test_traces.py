"""Traces reach a collector that decodes them with OpenTelemetry's own definitions."""

import queue
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anthropic
import openai
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes as gen_ai
from processes import gateway

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
MESSAGES = [{"role": "user", "content": "a private prompt"}]
KEY = "a-private-key"


class Collector(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        status = self.server.statuses.pop(0) if self.server.statuses else 200
        if status == 200:
            self.server.exports.put((self.path, self.headers, body))
        self.send_response(status)
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def collector():
    with ThreadingHTTPServer(("127.0.0.1", 0), Collector) as server:
        server.exports, server.statuses = queue.Queue(), []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def traced(collector, sim, tmp_path, monkeypatch):
    """The URL of a gateway that sends to the collector."""
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{collector.server_port}")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Basic%20dXNlcg==")
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "deployment.environment.name=test")
    with gateway(sim, tmp_path) as url:
        yield url


def attributes(message):
    return {item.key: getattr(item.value, item.value.WhichOneof("value")) for item in message.attributes}


def next_spans(collector):
    path, headers, body = collector.exports.get(timeout=60)
    assert (path, headers["content-type"]) == ("/v1/traces", "application/x-protobuf")
    assert headers["authorization"] == "Basic dXNlcg=="
    assert b"private" not in body
    export = ExportTraceServiceRequest.FromString(body)
    export.DiscardUnknownFields()
    assert export.ByteSize() == len(body)
    [sent] = export.resource_spans
    resource = attributes(sent.resource)
    assert (resource["service.name"], resource["deployment.environment.name"]) == ("paceline", "test")
    return list(sent.scope_spans[0].spans)


def chat(url, model, **headers):
    client = openai.OpenAI(base_url=f"{url}/openai/v1", api_key=KEY, default_headers=headers)
    return client.chat.completions.create(model=model, messages=MESSAGES, max_completion_tokens=99)


def test_a_retried_call_joins_its_callers_trace_with_each_wait_and_attempt(traced, collector, sim, model):
    sim.order(model, error="rate_limit", wait_s=0.3)
    usage = chat(traced, model, traceparent=f"00-{TRACE}-{PARENT}-01").usage
    call, *steps = next_spans(collector)

    assert (call.name, call.kind, call.parent_span_id.hex()) == (f"chat {model}", Span.SPAN_KIND_CLIENT, PARENT)
    assert {key: value for key, value in attributes(call).items() if key.startswith("gen_ai.")} == {
        gen_ai.GEN_AI_OPERATION_NAME: gen_ai.GenAiOperationNameValues.CHAT.value,
        gen_ai.GEN_AI_PROVIDER_NAME: gen_ai.GenAiProviderNameValues.OPENAI.value,
        gen_ai.GEN_AI_REQUEST_MODEL: model,
        gen_ai.GEN_AI_REQUEST_MAX_TOKENS: 99,
        gen_ai.GEN_AI_USAGE_INPUT_TOKENS: usage.prompt_tokens,
        gen_ai.GEN_AI_USAGE_OUTPUT_TOKENS: usage.completion_tokens,
        gen_ai.GEN_AI_USAGE_CACHE_READ_INPUT_TOKENS: 0,
        # The conventions have renamed `cache_creation`, and the package has no constant for the new name.
        "gen_ai.usage.cache_write.input_tokens": 0,
    }
    assert [step.name for step in steps[:4]] == ["queue", "attempt", "queue", "attempt"]
    assert {(step.trace_id.hex(), step.parent_span_id) for step in steps} == {(TRACE, call.span_id)}
    assert len({span.span_id for span in [call, *steps]}) == len(steps) + 1

    times = [time for step in steps for time in (step.start_time_unix_nano, step.end_time_unix_nano)]
    assert times == sorted(times)
    assert (times[0], times[-1]) == (call.start_time_unix_nano, call.end_time_unix_nano)
    assert times[5] - times[4] > 0.25e9
    refused, answered = attributes(steps[1]), attributes(steps[3])
    assert (refused["error.type"], refused["http.response.status_code"]) == ("rate_limit", 429)
    assert (answered["http.request.resend_count"], answered["http.response.status_code"]) == (1, 200)
    assert [span.status.code == Status.STATUS_CODE_ERROR for span in (call, steps[1], steps[3])] == [False, True, False]


def test_a_failed_stream_starts_a_trace_of_its_own(traced, collector, sim, model):
    sim.order(model, error="billing")
    client = anthropic.Anthropic(base_url=f"{traced}/anthropic", api_key=KEY)
    with pytest.raises(anthropic.APIStatusError):
        client.messages.create(model=model, messages=MESSAGES, max_tokens=9, stream=True)
    call = next_spans(collector)[0]
    assert (len(call.trace_id), call.parent_span_id, call.status.code) == (16, b"", Status.STATUS_CODE_ERROR)
    said = attributes(call)
    assert (said["error.type"], said[gen_ai.GEN_AI_PROVIDER_NAME]) == ("billing", "anthropic")
    assert said[gen_ai.GEN_AI_REQUEST_STREAM] is True


def test_an_unsampled_call_is_left_out_and_a_busy_collector_is_asked_again(traced, collector, model):
    collector.statuses.append(503)
    chat(traced, "unsampled", traceparent=f"00-{TRACE}-{PARENT}-00")
    chat(traced, model)
    assert [span.name for span in next_spans(collector)] == [f"chat {model}", "queue", "attempt"]
    assert not collector.statuses
