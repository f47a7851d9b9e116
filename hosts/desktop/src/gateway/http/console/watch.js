// Following the node's status, and knowing whether what is shown is still true.

import { ask } from "./api.js";
import { redraw } from "./dom.js";
import { record } from "./trend.js";

const PAUSE_LEAST_MS = 1000;
const PAUSE_MOST_MS = 5000;
/** A status is stale when the next is this late. */
const LATE_MS = 4000;

/** @type {{ status: any, time: number, failure: import("./api.js").Failure | null }} The last answer, and what has failed since. */
export const seen = { status: null, time: 0, failure: null };
let pause = PAUSE_LEAST_MS;

/** @returns {boolean} */
export function isLive() {
  return !seen.failure && Date.now() - seen.time < pause + LATE_MS;
}

/**
 * Asks again and again, until the node wants a token.
 * @param {(status: any) => void} onstatus
 * @returns {Promise<void>}
 */
export async function watch(onstatus) {
  // A request that hangs must not leave the page looking live.
  const clock = setInterval(() => isLive() || redraw(), 1000);
  document.addEventListener("visibilitychange", redraw);
  while (seen.failure?.status !== 401) {
    const start = performance.now();
    try {
      const status = await ask("GET", "status");
      record(status, Date.now(), !isLive() || Date.now() <= seen.time);
      Object.assign(seen, { status, time: Date.now(), failure: null });
      onstatus(status);
    } catch (failure) {
      seen.failure = failure;
    }
    redraw();
    // A large status, or a slow link, is asked less often.
    pause = Math.min(PAUSE_MOST_MS, Math.max(PAUSE_LEAST_MS, 4 * (performance.now() - start)));
    await new Promise((resolve) => setTimeout(resolve, pause));
  }
  clearInterval(clock);
}
