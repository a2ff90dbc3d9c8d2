"""`paceline sim` on its own, as people test their applications with it."""

import subprocess

import openai
import pytest
from processes import BINARY, Simulator


def test_headers_show_the_first_limit_of_a_kind_and_the_second_still_binds():
    with Simulator.start("--requests", "10k/day", "--requests", "1/h", "--latency", "0") as sim:
        chat = openai.OpenAI(base_url=f"{sim.url}/v1", api_key="any", max_retries=0).chat.completions
        request = {"model": "any", "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 2}
        reply = chat.with_raw_response.create(**request)
        assert reply.headers["x-ratelimit-reset-requests"] == "8.64s"
        assert reply.parse().choices[0].finish_reason == "length"
        with pytest.raises(openai.RateLimitError, match="Limit 1, Used 1"):
            chat.create(**request)
        assert (sim.record()["accepted"], sim.record()["refused"]) == (1, 1)


@pytest.mark.parametrize("option", ["--tokens=5000", "--start-level=5", "--latency=300"])
def test_a_doubtful_option_is_refused_with_an_example(option):
    done = subprocess.run([BINARY, "sim", option], capture_output=True, text=True, timeout=60)
    assert done.returncode == 2
    assert "write it like" in done.stderr


def test_a_taken_port_is_named(sim):
    address = sim.url.removeprefix("http://")
    done = subprocess.run([BINARY, "sim", "--listen", address], capture_output=True, text=True, timeout=60)
    assert done.returncode == 1
    assert f"cannot listen on {address}" in done.stderr
