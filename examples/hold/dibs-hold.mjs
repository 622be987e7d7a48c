// Hold a dibs lock from Node. Copy this file: it needs only the dibs command.
//
//   await hold("report", ["--wait", "30s"], async ({ token, signal }) => {
//     await fetch(url, { method: "PUT", headers: { "Fencing-Token": token }, signal });
//   });

import { spawn } from "node:child_process";
import { createInterface } from "node:readline";
import { setImmediate as nextTurn } from "node:timers/promises";

/** The lock could not be taken. dibs has said why on stderr. */
export class LockError extends Error {
  name = this.constructor.name;
}

/** Someone else has the lock. */
export class LockBusy extends LockError {}

/** The lock is ending, or has ended, before it was released. */
export class LockLost extends LockError {}

/**
 * Waits for the lock, with the flags of dibs hold, and returns what work returns under it.
 *
 * work gets the fencing token as a string, since it is too large for a number, and tokens by name.
 * If the lock is lost, signal is aborted, and hold throws LockLost once work has ended.
 * `await check()` throws that too, even just after the event loop was blocked.
 */
export async function hold(name, flags, work) {
  const dibs = spawn("dibs", ["hold", ...flags, "--", name], { stdio: ["pipe", "pipe", "inherit"], detached: true, windowsHide: true });
  dibs.stdin?.on("error", () => {});
  const exited = new Promise((resolve, reject) => dibs.on("close", resolve).on("error", reject));
  const lost = new AbortController();
  let stopAt, timer, released;

  const lose = (reason) => released || lost.abort(new LockLost(`${name}: ${reason}`));
  const look = async () => {
    await nextTurn(); // two turns of the event loop read any line that is waiting
    await nextTurn();
    const left = stopAt - performance.now();
    clearTimeout(timer);
    if (left <= 0) lose("dibs did not renew it in time");
    else if (!released) timer = setTimeout(look, left);
  };
  const check = async () => {
    await look();
    lost.signal.throwIfAborted();
  };

  const held = await new Promise((resolve, reject) => {
    exited.then((status) => {
      lose("dibs has exited");
      reject(new ({ 75: LockBusy, 76: LockLost }[status] ?? LockError)(`${name}: dibs exited with status ${status}`));
    }, reject);
    createInterface({ input: dibs.stdout }).on("line", (line) => {
      const event = JSON.parse(line);
      if (event.event === "lost") return lose(event.reason);
      const age = Math.max(Date.now() - event.time_ms, 0); // the line may have waited in the pipe
      stopAt = performance.now() + event.valid_ms - event.grace_ms - age;
      if (event.event === "held") resolve(event);
    });
  });

  let result;
  try {
    await check();
    result = await work({ name: held.name, token: held.token, tokens: held.tokens ?? { [held.name]: held.token }, signal: lost.signal, check });
    await check();
  } catch (error) {
    throw error?.name === "AbortError" && lost.signal.aborted ? lost.signal.reason : error;
  } finally {
    released = true;
    clearTimeout(timer);
    dibs.stdin.end();
    const frozen = setTimeout(() => dibs.kill("SIGKILL"), lost.signal.aborted ? 1000 : 10000); // the lock will expire
    await exited;
    clearTimeout(frozen);
  }
  if ((await exited) === 76) throw new LockLost(`${name}: it was gone by the time that it was released`);
  return result;
}
