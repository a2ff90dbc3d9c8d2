// Every way of asking for text works through the gateway, plain and streamed.

import assert from "node:assert/strict";
import { describe, it } from "node:test";

import { sim } from "./processes.js";
import { SURFACES } from "./surfaces.js";

const ANSWER = Array(5).fill("Go at the pace of the line now.").join(" ");

function bothWays(Surface, stream) {
  it("delivers text and usage", async () => {
    const sdk = new Surface();
    const { text, outputTokens } = await sdk.ask({ stream });
    assert.deepEqual([text, outputTokens], [ANSWER, 40]);
    const calls = await sim.calls(sdk.model);
    assert.deepEqual(calls.map((call) => [call.stream, call.ending]), [[stream, "answered"]]);
  });

  it("calls a tool", async () => {
    const { toolCalls } = await new Surface().ask({ stream, tool: true });
    assert.deepEqual(toolCalls, [["weather", { city: "example" }]]);
  });

  it("carries an image to the provider", async () => {
    const sdk = new Surface();
    assert.equal((await sdk.ask({ stream, image: true })).text, ANSWER);
    assert.deepEqual((await sim.calls(sdk.model)).map((call) => call.images), [1]);
  });

  for (const [error, name] of Object.entries(Surface.errors).filter(([error]) => error !== "rate_limit")) {
    it(`throws ${name} for ${error} after one attempt`, async () => {
      const sdk = new Surface();
      await sim.order(sdk.model, { class: error, times: 100 });
      await assert.rejects(sdk.ask({ stream }), (thrown) => thrown.constructor.name === name);
      assert.deepEqual(await sim.endings(sdk.model), ["refused"]);
    });
  }
}

function mishaps(Surface) {
  it("waits out a rate limit unseen", async () => {
    const sdk = new Surface();
    await sim.order(sdk.model, { class: "rate_limit", wait_s: 0.3 });
    assert.equal((await sdk.ask()).text, ANSWER);
    const [refused, answered] = await sim.calls(sdk.model);
    assert.ok(answered.at_s - refused.at_s >= 0.299);
  });

  it("retries an error after the opening events unseen", async () => {
    const sdk = new Surface();
    await sim.order(sdk.model, { fault: "error_after_opening" });
    assert.equal((await sdk.ask({ stream: true })).text, ANSWER);
    assert.deepEqual(await sim.endings(sdk.model), ["refused", "answered"]);
  });

  for (const fault of ["cut", "truncate"]) {
    it(`neither closes nor replays half a stream (${fault})`, async () => {
      const sdk = new Surface();
      await sim.order(sdk.model, { fault });
      await assert.rejects(sdk.ask({ stream: true }), (thrown) => /terminated/.test(`${thrown} ${thrown.cause}`));
      assert.deepEqual(await sim.endings(sdk.model), ["broken"]);
    });
  }
}

for (const Surface of SURFACES) {
  describe(Surface.name, { concurrency: true }, () => {
    describe("plain", () => bothWays(Surface, false));
    describe("streamed", () => bothWays(Surface, true));
    mishaps(Surface);
  });
}
