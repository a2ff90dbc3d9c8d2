"""Each SDK's ways to ask for text, behind one interface, so that a behaviour is tested once for all."""

import base64
import json
from dataclasses import dataclass
from functools import cached_property

import anthropic
import openai
from google import genai
from google.genai import _interactions_errors as interaction_errors

QUESTION = "What is the weather in 北京?"
PNG_BASE64 = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
PNG = base64.b64decode(PNG_BASE64)
PNG_URL = f"data:image/png;base64,{PNG_BASE64}"
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
FUNCTION = {"name": "weather", "parameters": SCHEMA}


@dataclass
class Reply:
    text: str
    tool_calls: list
    output_tokens: int


class Surface:
    """`errors` maps a class of error to the exception that the SDK raises for the provider's reply."""

    def __init__(self, url, model, timeout=None, key=None):
        self.url, self.model = url, model
        self.options = {"api_key": key or model} | ({"timeout": timeout} if timeout else {})


class Chat(Surface):
    errors = {
        "auth": openai.AuthenticationError,
        "invalid": openai.BadRequestError,
        "billing": openai.RateLimitError,
        "too_large": openai.RateLimitError,
        "rate_limit": openai.RateLimitError,
    }

    @cached_property
    def client(self):
        return openai.OpenAI(base_url=f"{self.url}/openai/v1", **self.options)

    def ask(self, stream=False, tool=False, image=False):
        content = [{"type": "text", "text": QUESTION}]
        content += [{"type": "image_url", "image_url": {"url": PNG_URL}}] if image else []
        request = {"model": self.model, "messages": [{"role": "user", "content": content}]}
        if tool:
            request["tools"] = [{"type": "function", "function": FUNCTION}]
        if stream:
            with self.client.chat.completions.stream(**request, stream_options={"include_usage": True}) as events:
                completion = events.get_final_completion()
        else:
            completion = self.client.chat.completions.create(**request)
        message = completion.choices[0].message
        calls = [(call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls or []]
        return Reply(message.content or "", calls, completion.usage and completion.usage.completion_tokens)


class Azure(Chat):
    @cached_property
    def client(self):
        return openai.AzureOpenAI(azure_endpoint=f"{self.url}/azure", api_version="2024-10-21", **self.options)


class GeminiAsOpenAI(Chat):
    errors = {
        "auth": openai.BadRequestError,
        "invalid": openai.BadRequestError,
        "billing": openai.APIStatusError,
        "rate_limit": openai.RateLimitError,
    }

    @cached_property
    def client(self):
        return openai.OpenAI(base_url=f"{self.url}/gemini/v1beta/openai/", **self.options)


class Responses(Chat):
    def ask(self, stream=False, tool=False, image=False):
        content = [{"type": "input_text", "text": QUESTION}]
        content += [{"type": "input_image", "image_url": PNG_URL}] if image else []
        request = {"model": self.model, "input": [{"role": "user", "content": content}]}
        if tool:
            request["tools"] = [{"type": "function", **FUNCTION}]
        if stream:
            with self.client.responses.stream(**request) as events:
                response = events.get_final_response()
        else:
            response = self.client.responses.create(**request)
        calls = [(item.name, json.loads(item.arguments)) for item in response.output if item.type == "function_call"]
        return Reply(response.output_text, calls, response.usage.output_tokens)


class Messages(Surface):
    errors = {
        "auth": anthropic.AuthenticationError,
        "invalid": anthropic.BadRequestError,
        "billing": anthropic.PaymentRequiredError,
        "too_large": anthropic.RequestTooLargeError,
        "rate_limit": anthropic.RateLimitError,
    }

    @cached_property
    def client(self):
        return anthropic.Anthropic(base_url=f"{self.url}/anthropic", **self.options)

    def ask(self, stream=False, tool=False, image=False):
        source = {"type": "base64", "media_type": "image/png", "data": PNG_BASE64}
        content = [{"type": "text", "text": QUESTION}] + ([{"type": "image", "source": source}] if image else [])
        request = {"model": self.model, "max_tokens": 1000, "messages": [{"role": "user", "content": content}]}
        if tool:
            request["tools"] = [{"name": "weather", "input_schema": SCHEMA}]
        if stream:
            with self.client.messages.stream(**request) as events:
                message = events.get_final_message()
        else:
            message = self.client.messages.create(**request)
        text = "".join(block.text for block in message.content if block.type == "text")
        calls = [(block.name, block.input) for block in message.content if block.type == "tool_use"]
        return Reply(text, calls, message.usage.output_tokens)


class GenerateContent(Surface):
    errors = dict.fromkeys(("auth", "invalid", "billing", "rate_limit"), genai.errors.ClientError)

    @cached_property
    def client(self):
        timeout = self.options.get("timeout")
        http_options = {"base_url": f"{self.url}/gemini", "timeout": timeout and timeout * 1000}
        return genai.Client(api_key=self.options["api_key"], http_options=http_options)

    def ask(self, stream=False, tool=False, image=False):
        contents = [QUESTION] + ([genai.types.Part.from_bytes(data=PNG, mime_type="image/png")] if image else [])
        config = {"tools": [{"function_declarations": [FUNCTION]}]} if tool else None
        request = {"model": self.model, "contents": contents, "config": config}
        models = self.client.models
        chunks = list(models.generate_content_stream(**request)) if stream else [models.generate_content(**request)]
        text = "".join(part.text or "" for chunk in chunks for part in chunk.parts)
        calls = [(call.name, call.args) for chunk in chunks for call in chunk.function_calls or []]
        return Reply(text, calls, chunks[-1].usage_metadata.candidates_token_count)


class Interactions(GenerateContent):
    errors = {
        "auth": interaction_errors.AuthenticationError,
        "invalid": interaction_errors.BadRequestError,
        "billing": interaction_errors.APIStatusError,
        "rate_limit": interaction_errors.RateLimitError,
    }

    @cached_property
    def client(self):
        """This client never reveals its timeout, so the call's time is given in Paceline's header."""
        headers = {"x-paceline-max-wait": f"{self.options['timeout']}s"} if "timeout" in self.options else {}
        return genai.Client(
            api_key=self.options["api_key"], http_options={"base_url": f"{self.url}/gemini", "headers": headers}
        )

    def ask(self, stream=False, tool=False, image=False):
        content = [{"type": "text", "text": QUESTION}]
        content += [{"type": "image", "mime_type": "image/png", "data": PNG_BASE64}] if image else []
        request = {"model": self.model, "input": content}
        if tool:
            request["tools"] = [{"type": "function", **FUNCTION}]
        if not stream:
            interaction = self.client.interactions.create(**request)
            calls = [(step.name, step.arguments) for step in interaction.steps if step.type == "function_call"]
            return Reply(interaction.output_text or "", calls, interaction.usage.total_output_tokens)
        events = list(self.client.interactions.create(**request, stream=True))
        steps = [event.step for event in events if event.event_type == "step.start"]
        deltas = [event.delta for event in events if event.event_type == "step.delta"]
        text = "".join(delta.text for delta in deltas if delta.type == "text")
        arguments = "".join(delta.arguments for delta in deltas if delta.type == "arguments_delta")
        calls = [(step.name, json.loads(arguments)) for step in steps if step.type == "function_call"]
        finished = events[-1].event_type == "interaction.completed"
        return Reply(text, calls, events[-1].interaction.usage.total_output_tokens if finished else None)


SURFACES = [Chat, Responses, Azure, Messages, GenerateContent, Interactions, GeminiAsOpenAI]
