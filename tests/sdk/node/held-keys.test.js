// Which key a provider gets, when calls fall back and when SDKs follow links.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer, request } from "node:http";
import { after, afterEach, it } from "node:test";

import Anthropic from "@anthropic-ai/sdk";
import { GoogleGenAI } from "@google/genai";
import OpenAI from "openai";

import { newModel, serveWith, sim, url as plainUrl } from "./processes.js";

const TOKEN = "service-token";
const messages = [{ role: "user", content: "Hello" }];

/** The simulator at an address of its own, which remembers the head of every request. */
async function provider(name) {
  const heads = [];
  const server = createServer((asked, reply) => {
    heads.push(JSON.stringify([asked.url, asked.headers]));
    const relay = (answer) => answer.pipe(reply.writeHead(answer.statusCode, answer.headers));
    asked.pipe(request(sim.url + asked.url, { method: asked.method, headers: asked.headers }, relay));
  });
  await once(server.listen(0, "127.0.0.1").unref(), "listening");
  after(() => server.closeAllConnections());
  const settings = `upstreams.${name} = { url = "http://127.0.0.1:${server.address().port}", api_key = "held-${name}" }`;
  return { name, heads, settings };
}

const providers = await Promise.all(["openai", "anthropic", "gemini"].map(provider));
const url = await serveWith(`
  service_token = "${TOKEN}"
  routes.light = ["openai/gpt-first", "anthropic/claude-second", "gemini/gemini-third"]
  ${providers.map(({ settings }) => settings).join("\n")}
`);

afterEach(() => {
  for (const { name, heads } of providers) {
    const keys = heads.join().match(/held-[a-z]+|service-token/g) ?? [];
    assert.ok(keys.every((key) => key === `held-${name}`), `${name} saw ${keys}`);
  }
});

it("a stream falls back across providers", async () => {
  await sim.order("gpt-first", { fault: "error_after_opening" });
  await sim.order("claude-second", { class: "billing" });
  const client = new OpenAI({ baseURL: `${url}/openai/v1`, apiKey: TOKEN, maxRetries: 0 });
  const completion = await client.chat.completions.stream({ model: "light", messages }).finalChatCompletion();
  assert.equal(completion.model, "gemini-third");
  assert.deepEqual(providers.map(({ heads }) => heads.length), [1, 1, 1]);
});

it("batch results come through the gateway", async () => {
  await fetch(`${sim.url}/sim/batches`, { method: "POST", body: '{"time_s": 0}' });
  const { batches } = new Anthropic({ baseURL: `${url}/anthropic`, apiKey: TOKEN }).messages;
  const params = { model: newModel(), max_tokens: 9, messages };
  const { id } = await batches.create({ requests: [{ custom_id: "a", params }] });
  while ((await batches.retrieve(id)).processing_status !== "ended");
  const results = [];
  for await (const line of await batches.results(id)) results.push(line.result.type);
  assert.deepEqual(results, ["succeeded"]);
});

for (const [whose, gateway, apiKey] of [["a held", url, TOKEN], ["the caller's", plainUrl, "own"]]) {
  it(`a file is uploaded with ${whose} key`, async () => {
    const client = new GoogleGenAI({ apiKey, httpOptions: { baseUrl: `${gateway}/gemini` } });
    const file = await client.files.upload({ file: new Blob([new Uint8Array(9 << 20)], { type: "text/plain" }) });
    assert.equal(file.sizeBytes, String(9 << 20));
  });
}
