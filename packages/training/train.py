"""Gives the `paceline` on the path typical work, on loopback, for a profile-guided build.

The compiler takes code that is never run here for rare, and makes it small rather than fast.
With `--quick`, it only checks that the training works.
"""

import base64
import hmac
import json
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

from calls import MODELS, Call, draw, text
from front import secure_front
from ports import free_address, wait_for

THOUSAND = 20 if "--quick" in sys.argv else 1000
SECRET = "the-training-signs-its-tokens-with-this"
QUICK = ["--latency=0s", "--token-time=0s"]
ROOMY = ["--requests=10M/min", "--tokens=10B/min", "--output-tokens=10B/min"]
TIGHT = ["--requests=6000/min", "--tokens=20M/min", "--output-tokens=1M/min", "--start-level=0.5%"]
# No key, base URL, proxy or setting of the builder's gets through.
ENVIRONMENT = {name: os.environ[name] for name in ["PATH", "LLVM_PROFILE_FILE"] if name in os.environ}


@contextmanager
def listening(*arguments: str, **variables: str) -> Iterator[str]:
    """Yields the URL of a command that listens. It writes its profile when it ends."""
    address = free_address()
    command = ["paceline", *arguments, f"--listen={address}"]
    with subprocess.Popen(command, env=ENVIRONMENT | variables, stdout=subprocess.DEVNULL) as process:
        try:
            wait_for(address)
            yield f"http://{address}"
        finally:
            process.terminate()


def settings(upstream: str, folder: Path) -> list[str]:
    return [f"--state-dir={tempfile.mkdtemp(dir=folder)}", *(f"--upstream={name}={upstream}" for name in MODELS)]


def send(gateway: str, calls: list[Call]) -> None:
    with closing(HTTPConnection(gateway.removeprefix("http://"))) as connection:
        for call in calls:
            connection.request("POST", call.path, call.body, call.headers)
            response = connection.getresponse()
            answer = response.read()
            if response.status != 200:
                raise SystemExit(f"{call.path} got a {response.status}: {answer!r}")


def serve(calls: list[Call], upstream: str, folder: Path, *options: str, **variables: str) -> None:
    arguments = ["serve", "--admin-listen=127.0.0.1:0", "--log-level=error", *settings(upstream, folder), *options]
    with listening(*arguments, **variables) as gateway, ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda first: send(gateway, calls[first::16]), range(16)))


def token(user: int) -> str:
    def encoded(part: bytes) -> bytes:
        return base64.urlsafe_b64encode(part).rstrip(b"=")

    claims = {"sub": f"user-{user}", "iss": "training", "aud": "training", "exp": 2**32}
    signed = b".".join(encoded(json.dumps(part).encode()) for part in [{"alg": "HS256"}, claims])
    return (signed + b"." + encoded(hmac.digest(SECRET.encode(), signed, "sha256"))).decode()


def serve_users(rng: random.Random, upstream: str, folder: Path) -> None:
    file, model = folder / "users.toml", MODELS["openai"]
    file.write_text(f"""
        upstreams.openai.api_key = "held"
        plans.default = {{ requests = ["1000/min", "10k/day"], tokens = "1B/month", concurrency = 20 }}
        users = {{ jwt_secret = "{SECRET}", issuer = "training", audience = "training", models = [{model!r}] }}
    """)
    calls = [draw(rng, token(rng.randrange(500)), users_only=True) for _ in range(2 * THOUSAND)]
    serve(calls, upstream, folder, f"--config={file}")


def run_batch(rng: random.Random, upstream: str, folder: Path) -> None:
    def row(number: int) -> str:
        body = {"model": MODELS["openai"], "messages": [{"role": "user", "content": text(rng)}]}
        return json.dumps({"custom_id": str(number), "method": "POST", "url": "/v1/chat/completions", "body": body})

    (folder / "in.jsonl").write_text("\n".join(map(row, range(3 * THOUSAND))))
    command = ["paceline", "batch", "in.jsonl", "--output=out.jsonl", *settings(upstream, folder)]
    subprocess.run(command, cwd=folder, env=ENVIRONMENT | {"OPENAI_API_KEY": "key"}, check=True)


def train(rng: random.Random, folder: Path) -> None:
    def calls(thousands: int) -> list[Call]:
        return [draw(rng, "key") for _ in range(thousands * THOUSAND)]

    with listening("sim", *QUICK, *ROOMY) as simulator:
        serve(calls(8), simulator, folder)
        with secure_front(simulator, folder / "authority.pem") as front:
            serve(calls(3), front, folder, SSL_CERT_FILE=str(folder / "authority.pem"))
        serve_users(rng, simulator, folder)
        run_batch(rng, simulator, folder)
    with listening("sim", *QUICK, *TIGHT) as simulator:
        serve([call for call in calls(3) if "/gemini/" not in call.path], simulator, folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        train(random.Random(1), Path(scratch))
