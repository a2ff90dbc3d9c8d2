"""Starts many calls at once through an official SDK, and prints how many were answered.

Usage: job.py openai|anthropic MODEL CALLS WORDS RETRIES|default
The SDK takes its base URL and key from the environment.
"""

import asyncio
import sys

import anthropic
import openai


async def main(provider: str, model: str, calls: int, words: int, retries: str) -> None:
    attempts = openai.DEFAULT_MAX_RETRIES if retries == "default" else int(retries)
    client = (
        openai.AsyncOpenAI(max_retries=attempts)
        if provider == "openai"
        else anthropic.AsyncAnthropic(max_retries=attempts)
    )

    async def call(number: int) -> bool:
        prompt = f"Review {number}: " + "the sky was red " * (words // 4)
        try:
            if isinstance(client, openai.AsyncOpenAI):
                await client.chat.completions.create(
                    model=model, max_tokens=50, messages=[{"role": "user", "content": prompt}]
                )
            else:
                await client.messages.create(model=model, max_tokens=50, messages=[{"role": "user", "content": prompt}])
        except (openai.APIError, anthropic.APIError):
            return False
        return True

    print(sum(await asyncio.gather(*map(call, range(calls)))))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4]), sys.argv[5]))
