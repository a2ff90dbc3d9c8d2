import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { issuer, openPanel, orderFault } from "./rig.js";

test("a user signs in once, is answered up to the quota, and is then told when it resets", async () => {
  const { press, statuses } = await openPanel("ann");
  for (const left of [1, 0]) {
    const shown = await press("Ask");
    assert.deepEqual([shown.problem, shown.left, shown.canRetry], ["", `Questions left this month: ${left}`, false]);
    assert.notEqual(shown.answer, "");
  }
  const shown = await press("Ask");
  assert.match(shown.problem, /^You have reached your usage limit\. It resets in \d+ \w+, at [\d-]+-01 00:00 UTC\.$/);
  assert.ok(shown.canRetry);
  await sleep(2000);
  assert.deepEqual(statuses, [200, 200, 429]);
  assert.deepEqual(issuer.prompts, ["none", "select_account"]);
});

test("a token near its end is renewed with no window", async () => {
  const { press } = await openPanel("bea", { lifetime: 30 });
  assert.equal((await press("Ask")).problem, "");
  assert.deepEqual(issuer.prompts, ["none", "select_account", "none"]);
});

test("a token that is refused is renewed once, and no more", async () => {
  const { press, statuses } = await openPanel("cy", { audience: "another" });
  assert.match((await press("Ask")).problem, /another audience/);
  assert.deepEqual(statuses, [401, 401]);
});

test("an answer that breaks off is not shown as whole", async () => {
  const { press } = await openPanel("dee");
  await orderFault({ fault: "truncate" });
  assert.equal((await press("Ask")).problem, "The answer was cut short.");
});

test("an answer is shown as it arrives", async () => {
  const { page } = await openPanel("eve");
  await orderFault({ fault: "stall_after_content" });
  await page.getByRole("button", { name: "Ask" }).click();
  await page.locator("#answer", { hasText: /\w/ }).waitFor();
  assert.ok(await page.locator("#send").isDisabled());
  await page.close();
});

test("a provider out of credit is called busy, costs nothing, and is tried again only by the button", async () => {
  const { press, statuses } = await openPanel("fay");
  await orderFault({ class: "billing" });
  let shown = await press("Ask");
  assert.equal(shown.problem, "The AI service is busy right now. Please try again shortly.");
  await sleep(2000);
  assert.deepEqual(statuses, [503]);
  // The gateway remembers an empty account for some seconds.
  for (let presses = 0; shown.canRetry && presses < 30; presses++) shown = await sleep(1000).then(() => press("Try again"));
  assert.deepEqual([shown.problem, shown.left], ["", "Questions left this month: 1"]);
});
