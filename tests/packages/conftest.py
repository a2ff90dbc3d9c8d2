"""The packages, as `scripts/test-packages` has installed them."""

import os
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from processes import Simulator, is_inherited

# No key, base URL or proxy of the person running the tests may reach an SDK or the binary.
for variable in list(os.environ):
    if not is_inherited(variable):
        del os.environ[variable]


@pytest.fixture(scope="session")
def installed():
    return Path(os.environ["PYTEST_INSTALLED"])


@pytest.fixture
def sim():
    """Room for six of the job's calls, and ten more each second."""
    with Simulator.start("--tokens", "300k/min", "--requests", "100k/min", "--start-level", "1%") as simulator:
        yield simulator


@pytest.fixture
def launch(sim, tmp_path):
    """Starts a command in an empty folder and a session of its own, with the simulator as every provider."""
    variables = {
        "HOME": str(tmp_path),
        "OPENAI_API_KEY": "test",
        "OPENAI_BASE_URL": f"{sim.url}/v1",
        "ANTHROPIC_BASE_URL": sim.url,
        "GOOGLE_GEMINI_BASE_URL": sim.url,
    }

    def kill(process):
        with suppress(ProcessLookupError):
            os.killpg(process.pid, 9)

    with ExitStack() as cleanup:

        def launch(*command, **options):
            streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | options
            process = subprocess.Popen(
                command, env=os.environ | variables, cwd=tmp_path, text=True, start_new_session=True, **streams
            )
            cleanup.enter_context(process)
            cleanup.callback(kill, process)
            return process

        yield launch


@pytest.fixture
def run(launch):
    """The output and the errors of a command that must succeed."""

    def run(*command):
        process = launch(*command)
        output, errors = process.communicate(timeout=240)
        assert process.returncode == 0, errors
        return output, errors

    return run
