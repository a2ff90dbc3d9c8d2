// The extension in headless Chromium, with the real gateway, the simulator and an OIDC issuer on loopback.

import { execFileSync, spawn } from "node:child_process";
import { generateKeyPairSync, sign } from "node:crypto";
import { once } from "node:events";
import { cpSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { after } from "node:test";
import { fileURLToPath } from "node:url";

import { chromium } from "playwright-core";

const near = (path) => fileURLToPath(new URL(path, import.meta.url));
const binary = process.env.TEST_BINARY ?? near("../../../target/debug/paceline");
const folder = mkdtempSync(join(tmpdir(), "paceline-"));
const env = { PATH: process.env.PATH, HOME: folder };
const children = [];
process.on("exit", () => {
  children.forEach((child) => child.kill("SIGKILL"));
  rmSync(folder, { recursive: true, force: true, maxRetries: 3 });
});

/** Resolves to the first URL that the command prints. */
async function start(stream, ...words) {
  const child = spawn(binary, words, { env });
  children.push(child);
  const lines = createInterface(child[stream]);
  return new Promise((resolve, reject) => {
    child.on("error", reject).on("exit", (code) => reject(new Error(`${words[0]} exited with ${code}`)));
    lines.on("line", (line) => line.match(/http:\/\/[\d.:]+/)?.forEach(resolve));
  });
}

/** What the next token says, and the `prompt` of each sign-in so far. */
export const issuer = { user: "", audience: "client", lifetime: 3600, knowsUser: false, prompts: [] };
const keys = generateKeyPairSync("rsa", { modulusLength: 2048 });

function idToken(nonce) {
  const iat = Math.floor(Date.now() / 1000);
  const claims = { iss: "issuer", aud: issuer.audience, sub: issuer.user, iat, exp: iat + issuer.lifetime, nonce };
  const signed = [{ alg: "RS256", kid: "1" }, claims]
    .map((part) => Buffer.from(JSON.stringify(part)).toString("base64url"))
    .join(".");
  return `${signed}.${sign("sha256", Buffer.from(signed), keys.privateKey).toString("base64url")}`;
}

const server = createServer((request, response) => {
  const { pathname, searchParams: query } = new URL(request.url, "http://127.0.0.1");
  if (pathname !== "/authorize") {
    return response.end(JSON.stringify({ keys: [{ ...keys.publicKey.export({ format: "jwk" }), kid: "1" }] }));
  }
  issuer.prompts.push(query.get("prompt"));
  issuer.knowsUser ||= query.get("prompt") !== "none";
  const result = issuer.knowsUser ? `id_token=${idToken(query.get("nonce"))}` : "error=login_required";
  response.writeHead(302, { location: `${query.get("redirect_uri")}#${result}` }).end();
}).listen(0, "127.0.0.1");
await once(server, "listening");
const issuerUrl = `http://127.0.0.1:${server.address().port}`;

const extension = join(folder, "extension");
cpSync(near("../src"), extension, { recursive: true });
const browser = await chromium.launchPersistentContext(join(folder, "profile"), {
  executablePath: execFileSync("sh", ["-c", "command -v chromium"]).toString().trim(),
  env,
  ignoreDefaultArgs: ["--disable-extensions"],
  args: [`--load-extension=${extension}`, "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
});
browser.setDefaultTimeout(60_000);
after(async () => {
  await browser.close();
  server.close().closeAllConnections();
  children.forEach((child) => child.kill("SIGKILL"));
});
const worker = browser.serviceWorkers()[0] ?? (await browser.waitForEvent("serviceworker"));
const origin = `chrome-extension://${new URL(worker.url()).host}`;

const simUrl = await start("stdout", "sim", "--listen=127.0.0.1:0", "--latency=5ms", "--token-time=0");
const settings = `
[upstreams.openai]
url = "${simUrl}"
api_key = "held-key"

[users]
jwks_url = "${issuerUrl}/keys"
issuer = "issuer"
audience = "client"
origins = ["${origin}"]
models = ["small"]

[plans.default]
requests = "2/month"
`;
writeFileSync(join(folder, "paceline.toml"), settings);
const options = ["--listen=127.0.0.1:0", "--admin-listen=127.0.0.1:0", `--state-dir=${folder}`];
const gateway = await start("stderr", "serve", `--config=${folder}/paceline.toml`, ...options);
const config = { gateway, model: "small", authorizationEndpoint: `${issuerUrl}/authorize`, clientId: "client" };
writeFileSync(join(extension, "config.js"), `export const config = ${JSON.stringify(config)};`);

export async function orderFault(fault) {
  const reply = await fetch(`${simUrl}/sim/faults`, { method: "POST", body: JSON.stringify(fault) });
  if (!reply.ok) throw new Error(await reply.text());
}

/** The panel of a user who has not signed in yet. `statuses` has one for each question that the gateway got. */
export async function openPanel(user, changes = {}) {
  Object.assign(issuer, { user, audience: "client", lifetime: 3600, knowsUser: false, prompts: [] }, changes);
  const page = await browser.newPage();
  const statuses = [];
  page.on("response", (response) => response.request().method() === "POST" && statuses.push(response.status()));
  await page.goto(`${origin}/panel.html`);
  await page.evaluate(() => chrome.storage.session.clear());
  await page.getByLabel("Your question").fill("Why is the sky blue?");
  const text = (id) => page.locator(id).textContent();
  const press = async (name) => {
    await page.getByRole("button", { name }).click();
    await page.locator("#send:enabled").waitFor();
    const canRetry = await page.locator("#retry").isVisible();
    return { answer: await text("#answer"), problem: await text("#problem"), left: await text("#left"), canRetry };
  };
  return { page, statuses, press };
}
