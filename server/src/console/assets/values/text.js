// Telling text from binary, and showing the characters that would hide or reorder others.

import { html } from "../dom.js";

const utf8 = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });

/**
 * Null unless it is UTF-8 without controls, other than those that a log might have.
 * @param {Uint8Array} bytes
 */
export function asText(bytes) {
  const [tab, newline, carriageReturn, escape] = [9, 10, 13, 27];
  const allowed = [tab, newline, carriageReturn, escape];
  if (bytes.some((byte) => byte < 32 && !allowed.includes(byte))) return null;
  try {
    return utf8.decode(bytes);
  } catch {
    return null;
  }
}

const UNSEEN = /((?:(?![\t ])[\p{C}\p{Z}])+)/u;

/** @param {string} text */
export function visible(text) {
  const escaped = (/** @type {string} */ letter) =>
    letter === "\r" ? "\\r" : `\\u{${letter.codePointAt(0)?.toString(16)}}`;
  return text
    .split(UNSEEN)
    .map((piece, place) =>
      place % 2 ? html("span", { class: "escape" }, [...piece].map(escaped).join("")) : piece,
    );
}
