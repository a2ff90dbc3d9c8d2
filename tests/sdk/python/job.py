"""A script that knows nothing of Paceline: it fires all its calls at once and prints how many were answered."""

import asyncio
import sys

import openai


async def main(calls):
    async with openai.AsyncOpenAI() as client:
        messages = [{"role": "user", "content": "go, " * 500}]
        asking = [client.chat.completions.create(model="gpt-4o-mini", messages=messages) for _ in range(calls)]
        replies = await asyncio.gather(*asking, return_exceptions=True)
    errors = [reply for reply in replies if isinstance(reply, Exception)]
    for error in errors:
        if not isinstance(error, openai.RateLimitError):
            raise error
    print(calls - len(errors))


asyncio.run(main(int(sys.argv[1])))
