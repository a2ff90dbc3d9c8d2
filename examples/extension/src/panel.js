import { ask, requestsLeft } from "./gateway.js";

const element = (/** @type {string} */ id) => /** @type {HTMLElement} */ (document.getElementById(id));
const question = /** @type {HTMLTextAreaElement} */ (element("question"));
const send = /** @type {HTMLButtonElement} */ (element("send"));
const [answer, problem, retry, left] = ["answer", "problem", "retry", "left"].map(element);

element("form").addEventListener("submit", async (event) => {
  event.preventDefault();
  send.disabled = retry.hidden = true;
  answer.textContent = problem.textContent = "";
  try {
    // As text, never as HTML.
    for await (const piece of ask(question.value)) answer.append(piece);
    const limit = await requestsLeft().catch(() => undefined);
    left.textContent = limit ? `Questions left this ${limit.per}: ${limit.remaining}` : "";
  } catch (error) {
    problem.textContent = error instanceof Error ? error.message : String(error);
    retry.hidden = false;
  }
  send.disabled = false;
});
