"""`paceline run` in front of unchanged programs, and the demo."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from processes import BINARY, Simulator

CALLS = 300
JOB = [sys.executable, str(Path(__file__).with_name("job.py")), str(CALLS)]
EVERY_SDK = """
import sys, anthropic, openai
from google import genai
model, messages = sys.argv[1], [{"role": "user", "content": "Hello"}]
openai.OpenAI().chat.completions.create(model=model, messages=messages)
openai.AzureOpenAI(api_version="2024-10-21").chat.completions.create(model=model, messages=messages)
anthropic.Anthropic().messages.create(model=model, max_tokens=100, messages=messages)
with genai.Client() as gemini:
    gemini.models.generate_content(model=model, contents="Hello")
"""


@pytest.fixture
def run(tmp_path):
    def run(sim, command):
        keys = ("OPENAI_API_KEY", "AZURE_OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY")
        origins = ("AZURE_OPENAI_ENDPOINT", "ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL")
        variables = dict.fromkeys(keys, "test") | dict.fromkeys(origins, sim.url)
        variables |= {"OPENAI_BASE_URL": f"{sim.url}/v1", "PACELINE_STATE_DIR": str(tmp_path)}
        done = subprocess.run(
            command, env=os.environ | variables, cwd=tmp_path, capture_output=True, text=True, timeout=240
        )
        assert done.returncode == 0, done.stderr
        return done

    return run


@pytest.fixture
def nearly_used_up():
    """Room for six of the job's calls, and ten more each second."""
    with Simulator.start("--tokens", "300k/min", "--requests", "100k/min", "--start-level", "1%") as sim:
        yield sim


def test_sent_directly_the_job_loses_more_than_half_of_its_calls(run, nearly_used_up):
    assert 0 < int(run(nearly_used_up, JOB).stdout) < CALLS / 2


def test_under_run_every_call_of_the_job_is_answered(run, nearly_used_up):
    done = run(nearly_used_up, [BINARY, "run", "--", *JOB])
    assert int(done.stdout) == CALLS
    assert f"{CALLS} answered" in done.stderr
    assert "300000 tokens a minute" in done.stderr
    record = nearly_used_up.record()
    assert record["accepted"] == CALLS
    assert record["refused"] <= CALLS / 10


def test_every_sdk_finds_the_gateway_through_its_own_variable(run, sim, model):
    done = run(sim, [BINARY, "run", "--", sys.executable, "-c", EVERY_SDK, model])
    assert [call["dialect"] for call in sim.calls(model)] == ["openai", "azure", "anthropic", "gemini"]
    assert "4 answered" in done.stderr


def test_the_demo_prints_plain_lines_off_a_terminal_and_what_it_measured(run, sim):
    output = run(sim, [BINARY, "demo"]).stdout
    direct, paced = map(int, re.search(r"Calls answered +(\d+) of 300 +(\d+) of 300", output).groups())
    assert direct < paced == 300
    assert re.search(r"^ ?\d+ s +Directly: +\d+ answered", output, re.MULTILINE)
    assert "\x1b" not in output
