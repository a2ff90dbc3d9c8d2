"""Prompt caching under Anthropic's SDK, judged by what the simulator charges against the input limit."""

import asyncio
import os
import subprocess
import sys

import anthropic
import pytest
from processes import BINARY, Simulator, gateway

CALLS = 100
SYSTEM = "word" * 6000
THREE_CALLS = """
import sys, anthropic
for question in "abc":
    messages = [{"role": "user", "content": question}]
    reply = anthropic.Anthropic().messages.create(
        model=sys.argv[1], max_tokens=9, system="word" * 2000, messages=messages
    )
print(reply.usage.cache_read_input_tokens)
"""


async def job(url, stream):
    """Asks every question at once. Returns what Paceline said that it did with each."""
    async with anthropic.AsyncAnthropic(base_url=f"{url}/anthropic", api_key="key", max_retries=0) as client:

        async def ask(number):
            messages = [{"role": "user", "content": f"{number:04}" * 300}]
            call = {"model": "claude-haiku-4-5", "max_tokens": 100, "system": SYSTEM, "messages": messages}
            if not stream:
                return (await client.messages.with_raw_response.create(**call)).headers
            async with client.messages.stream(**call) as events:
                assert await events.get_final_text()
                return events.response.headers

        answers = await asyncio.gather(*map(ask, range(CALLS)))
    return [headers.get("x-paceline-cache") for headers in answers]


def charged(folder, stream, *options):
    folder.mkdir()
    limits = ["--tokens", "100M/min", "--requests", "100k/min", "--latency", "50ms", "--token-time", "0"]
    with Simulator.start(*limits) as sim, gateway(sim, folder, *options) as url:
        done = asyncio.run(job(url, stream))
        return done, next(use["spent"] for use in sim.record()["spending"] if use["axis"] == "input_tokens")


@pytest.mark.parametrize("stream", [False, True])
def test_a_job_with_a_shared_prefix_uses_an_eighth_of_the_input_limit_or_less(tmp_path, stream):
    done, without = charged(tmp_path / "off", stream)
    assert (done, without) == ([None] * CALLS, CALLS * 6300)

    (tmp_path / "paceline.toml").write_text("[upstreams.anthropic]\nprompt_caching = true")
    done, cached = charged(tmp_path / "on", stream, f"--config={tmp_path / 'paceline.toml'}")
    assert sorted(done) == ["marked"] * (CALLS - 1) + ["not_repeated"]
    print(f"{without} input tokens without marks, {cached} with them")
    assert without / cached >= 8


def test_run_takes_the_option(sim, model, tmp_path):
    variables = {"ANTHROPIC_API_KEY": model, "ANTHROPIC_BASE_URL": sim.url, "PACELINE_STATE_DIR": tmp_path}
    command = [BINARY, "run", "--prompt-caching", "--", sys.executable, "-c", THREE_CALLS, model]
    output = subprocess.check_output(command, env=os.environ | variables, cwd=tmp_path, timeout=120)
    assert int(output) == 2000
