// Each SDK's ways to ask for text, behind one interface, so that a behaviour is tested once for all.
// `errors` maps a class of error to the name of what the SDK throws for the provider's reply.

import Anthropic from "@anthropic-ai/sdk";
import { GoogleGenAI } from "@google/genai";
import OpenAI, { AzureOpenAI } from "openai";
import OpenAI6 from "openai-6";

import { newModel, url } from "./processes.js";

export const QUESTION = "What is the weather in 北京?";
export const PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";
const PNG_URL = `data:image/png;base64,${PNG}`;
const SCHEMA = { type: "object", properties: { city: { type: "string" } }, required: ["city"] };
const FUNCTION = { name: "weather", parameters: SCHEMA };

async function collect(stream) {
  const events = [];
  for await (const event of await stream) events.push(event);
  return events;
}

class Surface {
  model = newModel();

  constructor(timeout) {
    // OpenAI's SDK reveals a timeout only where it is set on the call, not on the client.
    this.options = timeout ? { timeout: timeout * 1000 } : {};
    this.client = this.connect({ apiKey: this.model, ...this.options });
  }
}

export class Chat extends Surface {
  static errors = {
    auth: "AuthenticationError",
    invalid: "BadRequestError",
    billing: "RateLimitError",
    too_large: "RateLimitError",
    rate_limit: "RateLimitError",
  };

  connect(options) {
    return new OpenAI({ baseURL: `${url}/openai/v1`, ...options });
  }

  async ask({ stream, tool, image } = {}) {
    const content = [{ type: "text", text: QUESTION }];
    if (image) content.push({ type: "image_url", image_url: { url: PNG_URL } });
    const request = { model: this.model, messages: [{ role: "user", content }] };
    if (tool) request.tools = [{ type: "function", function: FUNCTION }];
    const { completions } = this.client.chat;
    const { choices, usage } = await (stream
      ? completions.stream({ ...request, stream_options: { include_usage: true } }).finalChatCompletion()
      : completions.create(request, this.options));
    const { message } = choices[0];
    const toolCalls = (message.tool_calls ?? []).map(({ function: call }) => [call.name, JSON.parse(call.arguments)]);
    return { text: message.content, toolCalls, outputTokens: usage.completion_tokens };
  }
}

/** Version 6 obeys a stated wait of any length, where 7 ignores one above a minute. */
class ChatVersion6 extends Chat {
  connect(options) {
    return new OpenAI6({ baseURL: `${url}/openai/v1`, ...options });
  }
}

export class Azure extends Chat {
  connect(options) {
    return new AzureOpenAI({ endpoint: `${url}/azure`, apiVersion: "2024-10-21", ...options });
  }
}

export class GeminiAsOpenAI extends Chat {
  static errors = {
    auth: "BadRequestError",
    invalid: "BadRequestError",
    billing: "APIError",
    rate_limit: "RateLimitError",
  };

  connect(options) {
    return new OpenAI({ baseURL: `${url}/gemini/v1beta/openai/`, ...options });
  }
}

class Responses extends Chat {
  async ask({ stream, tool, image } = {}) {
    const content = [{ type: "input_text", text: QUESTION }];
    if (image) content.push({ type: "input_image", image_url: PNG_URL });
    const request = { model: this.model, input: [{ role: "user", content }] };
    if (tool) request.tools = [{ type: "function", ...FUNCTION }];
    const { responses } = this.client;
    const response = await (stream ? responses.stream(request).finalResponse() : responses.create(request, this.options));
    const calls = response.output.filter((item) => item.type === "function_call");
    const toolCalls = calls.map((call) => [call.name, JSON.parse(call.arguments)]);
    return { text: response.output_text, toolCalls, outputTokens: response.usage.output_tokens };
  }
}

export class Messages extends Surface {
  static errors = { ...Chat.errors, billing: "PaymentRequiredError", too_large: "ContentTooLargeError" };

  connect(options) {
    return new Anthropic({ baseURL: `${url}/anthropic`, ...options });
  }

  async ask({ stream, tool, image } = {}) {
    const content = [{ type: "text", text: QUESTION }];
    if (image) content.push({ type: "image", source: { type: "base64", media_type: "image/png", data: PNG } });
    const request = { model: this.model, max_tokens: 1000, messages: [{ role: "user", content }] };
    if (tool) request.tools = [{ name: "weather", input_schema: SCHEMA }];
    const { messages } = this.client;
    const message = await (stream ? messages.stream(request).finalMessage() : messages.create(request));
    const toolCalls = message.content.filter((block) => block.type === "tool_use").map((use) => [use.name, use.input]);
    return { text: message.content[0].text, toolCalls, outputTokens: message.usage.output_tokens };
  }
}

export class GenerateContent extends Surface {
  static errors = { auth: "ApiError", invalid: "ApiError", billing: "ApiError", rate_limit: "ApiError" };

  connect({ apiKey, timeout }) {
    return new GoogleGenAI({ apiKey, httpOptions: { baseUrl: `${url}/gemini`, timeout } });
  }

  async ask({ stream, tool, image } = {}) {
    const contents = [{ text: QUESTION }];
    if (image) contents.push({ inlineData: { mimeType: "image/png", data: PNG } });
    const request = { model: this.model, contents };
    if (tool) request.config = { tools: [{ functionDeclarations: [structuredClone(FUNCTION)] }] };
    const { models } = this.client;
    const chunks = stream
      ? await collect(models.generateContentStream(request))
      : [await models.generateContent(request)];
    const parts = chunks.flatMap((chunk) => chunk.candidates[0].content.parts);
    return {
      text: parts.map((part) => part.text).join(""),
      toolCalls: parts.flatMap(({ functionCall: call }) => (call ? [[call.name, call.args]] : [])),
      outputTokens: chunks.at(-1).usageMetadata.candidatesTokenCount,
    };
  }
}

export class Interactions extends GenerateContent {
  static errors = { ...GeminiAsOpenAI.errors, auth: "AuthenticationError" };

  /** This client never reveals its timeout, so the call's time is given in Paceline's header. */
  connect({ apiKey, timeout }) {
    const headers = timeout ? { "x-paceline-max-wait": `${timeout}ms` } : {};
    return new GoogleGenAI({ apiKey, httpOptions: { baseUrl: `${url}/gemini`, headers } });
  }

  async ask({ stream, tool, image } = {}) {
    const input = [{ type: "text", text: QUESTION }];
    if (image) input.push({ type: "image", mime_type: "image/png", data: PNG });
    const request = { model: this.model, input };
    if (tool) request.tools = [{ type: "function", ...FUNCTION }];
    const isCall = (step) => step?.type === "function_call";
    if (!stream) {
      const { output_text: text, steps, usage } = await this.client.interactions.create(request);
      const toolCalls = steps.filter(isCall).map((call) => [call.name, call.arguments]);
      return { text, toolCalls, outputTokens: usage.total_output_tokens };
    }
    const events = await collect(this.client.interactions.create({ ...request, stream: true }));
    const joined = (field) => events.map((event) => event.delta?.[field]).join("");
    const calls = events.map((event) => event.step).filter(isCall);
    return {
      text: joined("text"),
      toolCalls: calls.map((call) => [call.name, JSON.parse(joined("arguments"))]),
      outputTokens: events.at(-1).interaction.usage.total_output_tokens,
    };
  }
}

export const SURFACES = [Chat, ChatVersion6, Responses, Azure, Messages, GenerateContent, Interactions, GeminiAsOpenAI];
