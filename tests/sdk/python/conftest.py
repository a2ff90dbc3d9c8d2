"""One simulator and one gateway for all tests. Each test has a key and a model of its own."""

import os
import uuid

import pytest
from processes import Simulator, gateway, is_inherited

# No key, base URL or proxy of the person running the tests may reach an SDK or the binary.
for variable in list(os.environ):
    if not is_inherited(variable):
        del os.environ[variable]


@pytest.fixture(scope="session")
def sim():
    limits = ["--requests", "100k/min", "--tokens", "100M/min", "--output-tokens", "100M/min"]
    with Simulator.start(*limits, "--latency", "5ms", "--token-time", "0") as simulator:
        yield simulator


@pytest.fixture(scope="session")
def url(sim, tmp_path_factory):
    """The gateway's."""
    with gateway(sim, tmp_path_factory.mktemp("gateway")) as address:
        yield address


@pytest.fixture
def model():
    """Also used as the key, so that no test's faults or learned limits touch another's."""
    return f"test-{uuid.uuid4().hex}"
