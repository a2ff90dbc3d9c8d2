// The endpoints that do not write text, and `paceline run`.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { it } from "node:test";
import { promisify } from "node:util";

import { toFile } from "openai";

import { binary, folder, newModel, sim } from "./processes.js";
import { Azure, Chat, GeminiAsOpenAI, GenerateContent, Messages, PNG, QUESTION } from "./surfaces.js";

const VECTOR = [0.5, -0.5, 0.5, -0.5];
const EVERY_SDK = `
  import Anthropic from "@anthropic-ai/sdk";
  import { GoogleGenAI } from "@google/genai";
  import OpenAI from "openai";
  const model = process.argv[1], messages = [{ role: "user", content: "Hello" }];
  await new OpenAI().chat.completions.create({ model, messages });
  await new Anthropic().messages.create({ model, max_tokens: 100, messages });
  await new GoogleGenAI({}).models.generateContent({ model, contents: "Hello" });
`;

for (const Surface of [Chat, Azure, GeminiAsOpenAI]) {
  it(`embeds with the client of ${Surface.name}`, async () => {
    const { client, model } = new Surface();
    const { data } = await client.embeddings.create({ model, input: ["one", "two"] });
    assert.deepEqual(data.map((item) => [...item.embedding]), [VECTOR, VECTOR]);
  });
}

it("embeds with Gemini", async () => {
  const { client, model } = new GenerateContent();
  const { embeddings } = await client.models.embedContent({ model, contents: ["one", "two"] });
  assert.deepEqual(embeddings.map((item) => item.values), [VECTOR, VECTOR]);
});

it("makes and edits images", async () => {
  const { client, model } = new Chat();
  const made = await client.images.generate({ model, prompt: "A dot", n: 2 });
  const image = await toFile(Buffer.from(PNG, "base64"), "dot.png");
  const edited = await client.images.edit({ model, prompt: "A dot", image });
  assert.deepEqual([...made.data, ...edited.data].map((item) => item.b64_json), [PNG, PNG, PNG]);
});

it("makes speech and transcribes it past a rate limit", async () => {
  const { client, model } = new Chat();
  const file = await toFile(await client.audio.speech.create({ model, voice: "alloy", input: "Hello" }), "hello.wav");
  assert.match(await file.text(), /^RIFF/);
  await sim.order(model, { class: "rate_limit", wait_s: 0.1 });
  assert.match((await client.audio.transcriptions.create({ model, file }, { maxRetries: 0 })).text, /transcript/);
  assert.deepEqual(await sim.endings(model), ["answered", "refused", "answered"]);
});

it("counts tokens", async () => {
  const model = newModel();
  const messages = [{ role: "user", content: QUESTION }];
  assert.equal((await new Messages().client.messages.countTokens({ model, messages })).input_tokens, 8);
  assert.equal((await new GenerateContent().client.models.countTokens({ model, contents: QUESTION })).totalTokens, 8);
});

it("passes uploads and other endpoints through", async () => {
  const { client } = new Chat();
  const file = await toFile(Buffer.from("{}\n".repeat(1_000_000)), "rows.jsonl");
  assert.equal((await client.files.create({ file, purpose: "batch" })).bytes, 3_000_000);
  assert.equal((await client.models.list()).data[0].id, "gpt-4o-mini");
});

it("is found by every SDK under `paceline run`", async () => {
  const model = newModel();
  const env = {
    ...process.env,
    OPENAI_API_KEY: model,
    ANTHROPIC_API_KEY: model,
    GEMINI_API_KEY: model,
    OPENAI_BASE_URL: `${sim.url}/v1`,
    ANTHROPIC_BASE_URL: sim.url,
    GOOGLE_GEMINI_BASE_URL: sim.url,
    PACELINE_STATE_DIR: folder,
  };
  const command = ["run", "--", process.execPath, "--input-type=module", "--eval", EVERY_SDK, model];
  const { stderr } = await promisify(execFile)(binary, command, { env, cwd: import.meta.dirname });
  assert.deepEqual((await sim.calls(model)).map((call) => call.dialect), ["openai", "anthropic", "gemini"]);
  assert.match(stderr, /3 answered/);
});
