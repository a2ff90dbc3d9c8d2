// Calls the gateway. It has already queued and retried, so an error here is for the user to act on.

import { config } from "./config.js";
import { forgetToken, idToken } from "./sign-in.js";

/**
 * Yields an answer piece by piece. An error's message is fit to show.
 * @param {string} question
 * @returns {AsyncGenerator<string>}
 */
export async function* ask(question) {
  const body = JSON.stringify({ model: config.model, stream: true, messages: [{ role: "user", content: question }] });
  const response = await call("/openai/v1/chat/completions", { method: "POST", body });
  for await (const line of lines(response)) {
    if (line === "data: [DONE]") return;
    if (!line.startsWith("data:")) continue;
    const event = JSON.parse(line.slice("data:".length));
    if (event.error) throw new Error(event.error.message);
    yield event.choices[0]?.delta?.content ?? "";
  }
  throw new Error("The answer was cut short.");
}

/**
 * The user's tightest limit on requests, if their plan has one.
 * @returns {Promise<{ remaining: number, per: string } | undefined>}
 */
export async function requestsLeft() {
  /** @type {{ limits: { of: string, per: string, remaining: number }[] }} */
  const { limits } = await (await call("/paceline/quota", {})).json();
  return limits.filter((limit) => limit.of === "requests").sort((a, b) => a.remaining - b.remaining)[0];
}

/**
 * @param {string} path
 * @param {RequestInit} request
 * @returns {Promise<Response>}
 */
async function call(path, request) {
  const send = async () => {
    const headers = { authorization: `Bearer ${await idToken()}`, "content-type": "application/json" };
    return fetch(config.gateway + path, { ...request, headers }).catch(() => {
      throw new Error("The service cannot be reached. Check your connection.");
    });
  };
  let response = await send();
  // The only repeat: once, with a new token.
  if (response.status === 401) response = await forgetToken().then(send);
  if (response.ok) return response;
  const problem = await response.json().catch(() => null);
  throw new Error(problem?.error?.message ?? `The service answered with status ${response.status}.`);
}

/**
 * @param {Response} response
 * @returns {AsyncGenerator<string>} Ends early if the connection breaks.
 */
async function* lines(response) {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const chunk = await reader?.read().catch(() => undefined);
    if (!chunk || chunk.done) return;
    const parts = (unfinished + chunk.value).split(/\r?\n/);
    unfinished = parts.pop() ?? "";
    yield* parts;
  }
}
