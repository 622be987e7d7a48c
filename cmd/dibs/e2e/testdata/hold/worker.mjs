// Holds the lock "job" until it is lost or the file NAME.stop exists, and notes each step in the file log.

import { appendFileSync, existsSync } from "node:fs";
import { setTimeout } from "node:timers/promises";
import { hold, LockBusy, LockLost } from "./dibs-hold.mjs";

const [me, ...flags] = process.argv.slice(2);
const note = (text) => appendFileSync("log", `${me} ${text}\n`);

try {
  await hold("job", flags, async ({ token, signal }) => {
    note(`began ${token}`);
    try {
      while (!existsSync(`${me}.stop`)) await setTimeout(20, null, { signal });
    } finally {
      await setTimeout(100);
      note("stopped");
    }
  });
} catch (error) {
  if (!(error instanceof LockLost || error instanceof LockBusy)) throw error;
  process.exitCode = error instanceof LockLost ? 76 : 75;
}
