// The real binary, as the simulator and as the gateway, for the tests of one file.

import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { after } from "node:test";
import { fileURLToPath } from "node:url";

export const binary =
  process.env.TEST_BINARY ?? fileURLToPath(new URL("../../../target/debug/paceline", import.meta.url));

// No key, base URL or proxy of the person running the tests may reach an SDK or the binary.
for (const variable of Object.keys(process.env)) {
  if (!/^(PATH|LANG|TMPDIR|LD_LIBRARY_PATH|NODE_TEST_.*)$/.test(variable)) delete process.env[variable];
}

export const folder = mkdtempSync(join(tmpdir(), "paceline-"));
const children = [];

function stop() {
  children.forEach((child) => child.kill("SIGKILL"));
  rmSync(folder, { recursive: true, force: true, maxRetries: 3 });
}
process.on("exit", stop);

/** Resolves to the first URL that the command prints. */
function start(stream, ...words) {
  const child = spawn(binary, words);
  children.push(child);
  return new Promise((resolve, reject) => {
    child.on("error", reject).on("exit", (code) => reject(new Error(`${words[0]} exited with ${code}`)));
    createInterface(child[stream]).on("line", (line) => {
      const found = line.match(/http:\/\/[\d.:]+/);
      if (found) resolve(found[0]);
    });
  });
}

const limits = ["--requests=100k/min", "--tokens=100M/min", "--output-tokens=100M/min"];
const simUrl = await start("stdout", "sim", "--listen=127.0.0.1:0", ...limits, "--latency=5ms", "--token-time=0");
const upstreams = ["openai", "anthropic", "gemini", "azure"].map((name) => `--upstream=${name}=${simUrl}`);
const listen = ["--listen=127.0.0.1:0", "--admin-listen=127.0.0.1:0"];

/** The gateway's. */
export const url = await start("stderr", "serve", ...listen, `--state-dir=${folder}`, ...upstreams);
after(stop);

/** Starts another gateway, with these settings. Resolves to its URL. */
export function serveWith(settings) {
  const own = mkdtempSync(join(folder, "gateway-"));
  writeFileSync(join(own, "paceline.toml"), settings);
  return start("stderr", "serve", ...listen, `--state-dir=${own}`, `--config=${own}/paceline.toml`);
}

export const sim = {
  url: simUrl,
  async order(model, fault) {
    const reply = await fetch(`${simUrl}/sim/faults`, { method: "POST", body: JSON.stringify({ model, ...fault }) });
    if (!reply.ok) throw new Error(await reply.text());
  },
  async calls(model) {
    const calls = await (await fetch(`${simUrl}/sim/calls`)).json();
    return calls.filter((call) => call.model === model);
  },
  async endings(model) {
    return (await this.calls(model)).map((call) => call.ending);
  },
};

/** Also used as the key, so that no test's faults or learned limits touch another's. */
export function newModel() {
  return `test-${randomUUID()}`;
}
