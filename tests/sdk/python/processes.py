"""The real binary, as the simulator and as the gateway."""

import json
import os
import re
import subprocess
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

BINARY = os.environ.get("TEST_BINARY") or str(Path(__file__).parents[3] / "target/debug/paceline")


def is_inherited(variable):
    return variable in ("PATH", "LANG", "TMPDIR", "LD_LIBRARY_PATH") or variable.startswith("PYTEST_")


@contextmanager
def running(*arguments, **streams):
    with subprocess.Popen([BINARY, *arguments], text=True, **streams) as process:
        try:
            yield process
        finally:
            process.kill()


class Simulator:
    def __init__(self, url):
        self.url = url

    @classmethod
    @contextmanager
    def start(cls, *options):
        with running("sim", "--listen", "127.0.0.1:0", *options, stdout=subprocess.PIPE) as process:
            yield cls(process.stdout.readline().strip())

    def upstreams(self):
        return [f"--upstream={name}={self.url}" for name in ("openai", "anthropic", "gemini", "azure")]

    def order(self, model, fault="error", error="overloaded", **details):
        self._control("faults", {"model": model, "fault": fault, "class": error, **details})

    def cancel_faults(self):
        urllib.request.urlopen(urllib.request.Request(f"{self.url}/sim/faults", method="DELETE")).close()

    def set_batching(self, **settings):
        self._control("batches", settings)

    def calls(self, model):
        return [call for call in self._control("calls") if call["model"] == model]

    def endings(self, model):
        return [call["ending"] for call in self.calls(model)]

    def record(self):
        return self._control("record")

    def _control(self, path, body=None):
        with urllib.request.urlopen(f"{self.url}/sim/{path}", body and json.dumps(body).encode()) as reply:
            return json.load(reply)


@contextmanager
def gateway(sim, folder, *more):
    log = folder / "log"
    options = ["--listen=127.0.0.1:0", "--admin-listen=127.0.0.1:0", f"--state-dir={folder}", *more]
    with log.open("w") as stderr, running("serve", *options, *sim.upstreams(), stderr=stderr) as process:
        while not (listening := re.search(r'url="?(http://[\d.:]+).*\n', log.read_text())):
            assert process.poll() is None, log.read_text()
            time.sleep(0.02)
        yield listening[1]
