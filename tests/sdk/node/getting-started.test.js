// The Node examples of docs/getting-started.md, as they stand there but for the gateway's port.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { readFileSync } from "node:fs";
import { it } from "node:test";
import { promisify } from "node:util";

import { newModel, url } from "./processes.js";

const page = readFileSync(new URL("../../../docs/getting-started.md", import.meta.url), "utf8");
const examples = [...page.matchAll(/```js\n(.*?)```/gs)].map((found) => found[1]);
assert.notEqual(examples.length, 0);

for (const code of examples) {
  it(`prints an answer after ${code.split("\n")[0]}`, async () => {
    const env = Object.fromEntries(["OPENAI", "ANTHROPIC", "GEMINI"].map((name) => [`${name}_API_KEY`, newModel()]));
    const program = ["--input-type=module", "--eval", code.replace("http://127.0.0.1:4290", url)];
    const { stdout } = await promisify(execFile)(process.execPath, program, { env, cwd: new URL(".", import.meta.url) });
    assert.match(stdout, /^Go at the pace/);
  });
}
