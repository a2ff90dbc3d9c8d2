"""The official batch clients against the simulator, which is how we know that it speaks their APIs."""

import json
import time

import anthropic
import openai
import pytest
from google import genai
from processes import Simulator

MESSAGES = [{"role": "user", "content": "Hello"}]
ANSWER = "Go at the pace"


@pytest.fixture(scope="module")
def sim():
    with Simulator.start("--answer-tokens", "4") as simulator:
        yield simulator


def until(fetch, is_ready):
    for _ in range(600):
        if is_ready(found := fetch()):
            return found
        time.sleep(0.05)
    raise AssertionError(found)


def test_openai(sim, model):
    client = openai.OpenAI(base_url=f"{sim.url}/v1", api_key=model)
    url, bodies = "/v1/chat/completions", {"good": {"model": model, "messages": MESSAGES}, "bad": {"model": model}}
    lines = [json.dumps({"custom_id": id, "method": "POST", "url": url, "body": body}) for id, body in bodies.items()]
    file = client.files.create(file=("rows.jsonl", "\n".join(lines).encode()), purpose="batch")

    def create(**settings):
        sim.set_batching(page=1, **settings)
        return client.batches.create(
            input_file_id=file.id, endpoint=url, completion_window="24h", metadata={"a": "b"}
        ).id

    def reaching(id, status):
        return until(lambda: client.batches.retrieve(id), lambda batch: batch.status == status)

    done = reaching(create(time_s=0.1), "completed")
    assert (done.request_counts.completed, done.request_counts.failed, done.metadata) == (1, 1, {"a": "b"})
    answer = client.files.content(done.output_file_id).json()["response"]["body"]
    assert answer["choices"][0]["message"]["content"] == ANSWER
    assert client.files.content(done.error_file_id).json()["custom_id"] == "bad"

    overflowed = reaching(create(time_s=0.1, queued_tokens=0), "failed")
    assert overflowed.errors.data[0].code == "token_limit_exceeded"
    cancelled = reaching(client.batches.cancel(create(time_s=3600)).id, "cancelled")
    assert [batch.id for batch in client.batches.list()] == [cancelled.id, overflowed.id, done.id]


def test_anthropic(sim, model):
    batches = anthropic.Anthropic(base_url=sim.url, api_key=model, max_retries=0).messages.batches
    params = {"model": model, "max_tokens": 9, "messages": MESSAGES}

    def create(ids=("a", "b"), **settings):
        sim.set_batching(page=1, **settings)
        return batches.create(requests=[{"custom_id": id, "params": params} for id in ids]).id

    def results(id):
        until(lambda: batches.retrieve(id), lambda batch: batch.processing_status == "ended")
        return {line.custom_id: line.result for line in batches.results(id)}

    done = results(first := create(time_s=0.1, fail_rows=1))
    assert (done["a"].error.error.type, done["b"].message.content[0].text) == ("api_error", ANSWER)
    assert results(second := create(time_s=0.1, expire=1))["b"].type == "expired"
    assert results(third := batches.cancel(create(time_s=3600)).id)["b"].type == "canceled"
    assert [batch.id for batch in batches.list()] == [third, second, first]
    with pytest.raises(anthropic.BadRequestError):
        create(ids=["no spaces"])
    with pytest.raises(anthropic.RateLimitError):
        create(queued_rows=1)


@pytest.mark.filterwarnings("ignore:batches.create_embeddings")
def test_gemini(sim, model):
    client = genai.Client(api_key=model, http_options={"base_url": sim.url})

    def create(**settings):
        sim.set_batching(page=1, **settings)
        requests = [{"contents": "Hello", "metadata": {"key": key}} for key in "ab"]
        return client.batches.create(model=model, src=requests, config={"display_name": "mine"}).name

    def reaching(name, state):
        return until(lambda: client.batches.get(name=name), lambda batch: batch.state == f"JOB_STATE_{state}")

    done = reaching(create(time_s=0.1, fail_rows=1), "SUCCEEDED")
    failed, answered = done.dest.inlined_responses
    assert (done.display_name, failed.error.code) == ("mine", 13)
    assert (answered.response.text, answered.metadata) == (ANSWER, {"key": "b"})

    made = client.batches.create_embeddings(model=model, src={"inlined_requests": {"contents": ["one"]}})
    [embedded] = reaching(made.name, "SUCCEEDED").dest.inlined_embed_content_responses
    assert embedded.response.embedding.values == [0.5, -0.5, 0.5, -0.5]

    client.batches.cancel(name=(last := create(time_s=3600)))
    reaching(last, "CANCELLED")
    assert [batch.name for batch in client.batches.list()] == [last, made.name, done.name]
