"""A minute's outage of the first model of a route, under every SDK at once. This takes real time."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from processes import gateway
from surfaces import Azure, Chat, GeminiAsOpenAI, GenerateContent, Interactions, Messages, Responses

TOKEN = "service-token"
# Each surface's upstream, and the one that it falls back to.
UPSTREAMS = {
    Chat: ("openai", "anthropic"),
    Azure: ("azure", "gemini"),
    GeminiAsOpenAI: ("gemini", "openai"),
    Responses: ("openai", "openai"),
    Messages: ("anthropic", "anthropic"),
    GenerateContent: ("gemini", "gemini"),
    Interactions: ("gemini", "gemini"),
}
BEFORE, OUTAGE, AFTER = 2, 60, 12


def settings():
    lines = [f'service_token = "{TOKEN}"']
    lines += [f'upstreams.{name}.api_key = "held-{name}"' for name in ("openai", "anthropic", "gemini", "azure")]
    for surface, (first, second) in UPSTREAMS.items():
        name = surface.__name__
        lines += [f'routes.{name} = ["{first}/{name}-first", "{second}/claude-{name}-second"]']
    return "\n".join(lines)


def test_no_call_fails_and_under_two_seconds_are_added(sim, tmp_path):
    (tmp_path / "paceline.toml").write_text(settings())
    with gateway(sim, tmp_path, f"--config={tmp_path}/paceline.toml") as url, ThreadPoolExecutor(32) as pool:

        def call(surface, model):
            """Returns how long each call took."""
            sdk, seconds = surface(url, model, key=TOKEN), []
            sdk.ask()
            while (started := time.monotonic()) < end:
                assert sdk.ask(stream=len(seconds) % 2 == 1).text
                seconds.append(time.monotonic() - started)
                time.sleep(0.4)
            return seconds

        end = time.monotonic() + BEFORE + OUTAGE + AFTER
        routed = [pool.submit(call, surface, surface.__name__) for surface in UPSTREAMS]
        # Calls to a model that stays well bear the same load on the machine.
        plain = [pool.submit(call, surface, "well") for surface in UPSTREAMS]
        time.sleep(BEFORE)
        for surface in UPSTREAMS:
            sim.order(f"{surface.__name__}-first", times=1_000_000)
        time.sleep(OUTAGE)
        sim.cancel_faults()
        with_outage, without = (
            statistics.quantiles([time for future in futures for time in future.result()], n=100)[98]
            for futures in (routed, plain)
        )

    print(
        f"p99 of {sum(len(future.result()) for future in routed)} calls: {with_outage:.3f} s, against {without:.3f} s"
    )
    assert with_outage - without < 2
    for surface in UPSTREAMS:
        first, second = sim.calls(f"{surface.__name__}-first"), sim.calls(f"claude-{surface.__name__}-second")
        assert 4 <= [call["ending"] for call in first].count("refused") <= 40
        assert {call["ending"] for call in second} == {"answered"}
        assert first[-1]["ending"] == "answered"
        assert first[-1]["at_s"] > second[-1]["at_s"]
