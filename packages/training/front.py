"""TLS, HTTP/2 and gzip in front of the simulator, since that is how real providers answer."""

import asyncio
import gzip
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import trustme
from hypercorn.asyncio import serve
from hypercorn.config import Config
from ports import free_address, wait_for


@contextmanager
def secure_front(simulator: str, authority_file: Path) -> Iterator[str]:
    """Yields the front's URL, and leaves the authority to trust in `authority_file`."""

    async def app(scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] != "http":
            return
        messages = [await receive()]
        while messages[-1].get("more_body"):
            messages.append(await receive())
        body = b"".join(message.get("body", b"") for message in messages)
        status, headers, pieces = await asyncio.to_thread(ask, simulator, scope, body)
        await send({"type": "http.response.start", "status": status, "headers": headers})
        for piece in pieces:
            await send({"type": "http.response.body", "body": piece, "more_body": True})
        await send({"type": "http.response.body"})

    async def stopped() -> None:
        await asyncio.to_thread(stop.wait)

    authority, certificate = trustme.CA(), authority_file.with_name("front.pem")
    authority.cert_pem.write_to_path(authority_file)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(certificate)
    address = free_address()
    config = Config.from_mapping(bind=address, certfile=str(certificate), keyfile=str(certificate), errorlog=None)
    config.keep_alive_max_requests, config.include_date_header = 1_000_000, False
    stop = threading.Event()
    thread = threading.Thread(target=asyncio.run, args=[serve(app, config, shutdown_trigger=stopped)])
    thread.start()
    try:
        wait_for(address)
        yield f"https://{address}"
    finally:
        stop.set()
        thread.join()


def ask(simulator: str, scope: Any, body: bytes) -> tuple[int, list[tuple[bytes, bytes]], list[bytes]]:
    target = b"?".join(filter(None, [scope["raw_path"], scope["query_string"]])).decode()
    with closing(HTTPConnection(simulator.removeprefix("http://"))) as connection:
        connection.request("POST", target, body, {name.decode(): value.decode() for name, value in scope["headers"]})
        response = connection.getresponse()
        answer = response.read()
    framing = {"content-length", "transfer-encoding"}
    headers = [(name.encode(), value.encode()) for name, value in response.getheaders() if name not in framing]
    if response.getheader("content-type", "").startswith("text/event-stream"):
        return response.status, headers, [event + b"\n\n" for event in answer.split(b"\n\n") if event]
    return response.status, [*headers, (b"content-encoding", b"gzip")], [gzip.compress(answer)]
