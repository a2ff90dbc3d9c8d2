"""Seeded calls of many shapes and sizes, as the official SDKs send them."""

import json
import random
from dataclasses import dataclass
from typing import Any

MODELS = {"openai": "gpt-4.1-mini", "anthropic": "claude-sonnet-4-5", "gemini": "gemini-2.5-pro"}
LINES = [
    "Summarise the ticket below, and say whether the customer wants a refund or a repair. ",
    'def greet(name):\n\treturn f"Hello, {name}!"\n',
    "Die Lieferung kam drei Tage zu spät, und das Gerät war beschädigt. ",
    "请把下面这段话翻译成英文。",
]
SDK_HEADERS = {
    "accept": "application/json",
    "accept-encoding": "gzip, deflate",
    "connection": "keep-alive",
    "content-type": "application/json",
    "user-agent": "training",
}
STAINLESS_HEADERS = {"x-stainless-lang": "python", "x-stainless-read-timeout": "600", "x-stainless-retry-count": "0"}


@dataclass
class Call:
    path: str
    headers: dict[str, str]
    body: bytes


def text(rng: random.Random) -> str:
    lines = LINES[: rng.choice([1, 2, 2, 4])]
    return "".join(rng.choices(lines, k=int(rng.paretovariate(0.9) * 3) % 1000 + 1))


def draw(rng: random.Random, key: str, users_only: bool = False) -> Call:
    """With `users_only`, a call that the training's signed-in users may make."""
    upstream = "openai" if users_only else rng.choice(list(MODELS))
    model, stream = MODELS[upstream], rng.random() < 0.4
    turns = [(("user", "assistant")[turn % 2], text(rng)) for turn in range(rng.choice([1, 1, 3, 7]))]
    messages = [{"role": role, "content": content} for role, content in turns]
    body: dict[str, Any] = {"model": model, "stream": stream}
    if upstream == "gemini":
        path = f"/v1beta/models/{model}:" + ("streamGenerateContent?alt=sse" if stream else "generateContent")
        headers = {"x-goog-api-key": key}
        contents = [{"role": role.replace("assistant", "model"), "parts": [{"text": said}]} for role, said in turns]
        body = {"contents": contents, "generationConfig": {"maxOutputTokens": 300}}
    elif upstream == "anthropic":
        path, headers = "/v1/messages", {"x-api-key": key, "anthropic-version": "2023-06-01", **STAINLESS_HEADERS}
        body |= {"messages": messages, "max_tokens": 300, "system": [{"type": "text", "text": LINES[0]}]}
    else:
        headers = {"authorization": f"Bearer {key}", **STAINLESS_HEADERS}
        if rng.random() < 0.3:
            path, body = "/v1/responses", body | {"input": messages, "max_output_tokens": 300}
        else:
            path, body = "/v1/chat/completions", body | {"messages": messages, "max_completion_tokens": 300}
    if rng.random() < 0.3 and not users_only:
        headers["x-paceline-user"] = f"user-{rng.randrange(20)}"
    encoded = json.dumps(body, ensure_ascii=rng.random() < 0.5).encode()
    return Call(f"/{upstream}{path}", SDK_HEADERS | headers, encoded)
