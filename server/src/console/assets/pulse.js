// Asks for the cluster's status for as long as the page is open, and tells the rest of the page.

import { ask, ConsoleLost, reason } from "./api.js";

/** @import { Status } from "./answers.js" */
/**
 * @typedef {object} Pulse
 * @property {Status} [status] The last one that came, even if the connection is lost now.
 * @property {Date} [heard] When that was.
 * @property {{ what: "console" | "cluster", why: string }} [lost]
 */

const EVERY_MS = 3000;
/** Three times what a status takes at most, with the default --command-timeout. */
const OVERDUE_MS = 15_000;
const events = new EventTarget();
/** @type {Pulse} */
let pulse = {};

/**
 * Calls `listener` now, and after each attempt.
 * @param {(pulse: Pulse) => void} listener
 * @param {AbortSignal} [signal]
 */
export function onPulse(listener, signal) {
  listener(pulse);
  events.addEventListener("pulse", () => listener(pulse), { signal });
}

/**
 * @param {() => void} listener
 * @param {AbortSignal} signal
 */
export function onRecovery(listener, signal) {
  events.addEventListener("recovery", listener, { signal });
}

/** The question stays open, but its last answer must not pass for the present. */
function reportSilence() {
  const why = "It has stopped answering. Check quorate console, and any tunnel to it.";
  pulse = { ...pulse, lost: { what: "console", why } };
  events.dispatchEvent(new Event("pulse"));
}

export async function keepPulse() {
  const { signal } = new AbortController();
  for (;;) {
    const overdue = setTimeout(reportSilence, OVERDUE_MS);
    let before = pulse;
    try {
      const status = await ask("status", {}, signal);
      before = pulse;
      if (status.members.length === 0) {
        throw new Error(status.problems.map((it) => `${it.text} ${it.fix}`).join(" "));
      }
      pulse = { status, heard: new Date() };
    } catch (error) {
      const what = error instanceof ConsoleLost ? "console" : "cluster";
      pulse = { ...pulse, lost: { what, why: reason(error) } };
    }
    clearTimeout(overdue);
    events.dispatchEvent(new Event("pulse"));
    const healed = before.status?.healthy === false && pulse.status?.healthy;
    if (!pulse.lost && (before.lost || healed)) events.dispatchEvent(new Event("recovery"));
    await rest(EVERY_MS);
  }
}

/**
 * Waits that long, and then until the page can be seen: a forgotten tab costs the cluster nothing.
 * @param {number} milliseconds
 */
export async function rest(milliseconds) {
  await new Promise((wake) => setTimeout(wake, milliseconds));
  while (document.hidden) {
    await new Promise((wake) =>
      document.addEventListener("visibilitychange", wake, { once: true }),
    );
  }
}
