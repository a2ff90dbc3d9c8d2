#!/usr/bin/env node
// Runs this platform's binary as if it had been started itself.

import { spawn } from "node:child_process";
import { closeSync, existsSync, openSync, readdirSync } from "node:fs";
import { constants } from "node:os";
import { fileURLToPath } from "node:url";

const isWindows = process.platform === "win32";
const platform = `${process.platform}-${process.arch}`;
const binaries = new URL("binaries/", import.meta.url);
const binary = fileURLToPath(new URL(`${platform}/paceline${isWindows ? ".exe" : ""}`, binaries));
const args = process.argv.slice(2);

if (!existsSync(binary)) {
  fail(`this package has no binary for ${platform}, only for ${readdirSync(binaries).join(", ")}`);
} else if (process.execve && !isWindows) {
  process.execve(binary, [binary, ...args], process.env);
} else {
  supervise();
}

/** For Windows, and for Node before 22.15, which cannot replace its own process. */
function supervise() {
  // A terminal sends these to the binary too, and a second Ctrl-C means "stop now".
  /** @type {NodeJS.Signals[]} */
  const fromKeys = isWindows ? ["SIGINT", "SIGBREAK"] : ["SIGINT", "SIGQUIT"];
  /** @type {NodeJS.Signals[]} */
  const others = isWindows ? [] : ["SIGHUP", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGALRM"];
  const passedOn = isWindows || hasTerminal() ? others : [...fromKeys, ...others];
  for (const signal of [...fromKeys, ...others]) {
    process.on(signal, () => passedOn.includes(signal) && child.kill(signal));
  }

  const child = spawn(binary, args, { stdio: "inherit" });
  child.on("error", (error) => fail(`cannot run ${binary}: ${error.message}`));
  child.on("exit", (code, signal) => {
    if (!signal) process.exit(code);
    // The code stands for a signal that Node ignores.
    process.exitCode = 128 + constants.signals[signal];
    process.removeAllListeners(signal).kill(process.pid, signal);
  });
}

/** @returns {boolean} */
function hasTerminal() {
  try {
    closeSync(openSync("/dev/tty", "r"));
    return true;
  } catch {
    return false;
  }
}

/** @param {string} reason */
function fail(reason) {
  console.error(`paceline: ${reason}`);
  process.exit(1);
}
