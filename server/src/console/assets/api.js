// Questions to the `quorate console` process. answers.d.ts describes what comes back.

/** @import { Answers } from "./answers.js" */

/** The process has gone, or another run with another token has its port. */
export class ConsoleLost extends Error {}

/** Longer than the process waits for the cluster, unless --command-timeout is raised a lot. */
const PATIENCE_MS = 120_000;

/**
 * @param {string} question
 * @param {Record<string, string>} query
 * @param {AbortSignal} signal
 */
async function get(question, query, signal) {
  let response, body;
  try {
    response = await fetch(`api/${question}?${new URLSearchParams(query)}`, {
      signal: AbortSignal.any([signal, AbortSignal.timeout(PATIENCE_MS)]),
    });
    body = await response.arrayBuffer();
  } catch {
    signal.throwIfAborted();
    throw new ConsoleLost("Check that quorate console, and any tunnel to it, is still running.");
  }
  if (response.ok) return body;
  if (response.status === 403) {
    throw new ConsoleLost("It has been restarted. Open the new URL that it printed.");
  }
  if (response.status === 414 || response.status === 431) {
    throw new Error("That is too long to type here. Find the key by its beginning instead.");
  }
  throw new Error(parse(body).error);
}

/** @param {ArrayBuffer} body */
const parse = (body) => JSON.parse(new TextDecoder().decode(body));

/**
 * @template {keyof Answers} Question
 * @param {Question} question
 * @param {Record<string, string>} query
 * @param {AbortSignal} signal
 * @returns {Promise<Answers[Question]>}
 */
export async function ask(question, query, signal) {
  return parse(await get(question, query, signal));
}

/**
 * @param {string} key
 * @param {string} revision
 * @param {AbortSignal} signal
 */
export async function fetchValue(key, revision, signal) {
  return new Uint8Array(await get("value", { key, revision }, signal));
}

/** @param {unknown} error */
export const reason = (error) => (error instanceof Error ? error.message : String(error));
