// The ways to show a value. Each turns its bytes into lines, which are what is compared too.

import { jsonLines } from "./json.js";
import { protobufLines } from "./protobuf.js";
import { asText } from "./text.js";

/** @typedef {"JSON" | "Text" | "Kubernetes" | "Strings" | "Hex"} Format */

/** A longer line is folded, so that no one element is large and a change in it can be found. */
const LONGEST_LINE = 1000;

/**
 * Those that suit all of the values, best first.
 * @param {Uint8Array[]} values
 * @returns {Format[]}
 */
export function formatsFor(values) {
  const filled = values.filter((it) => it.length > 0);
  const texts = filled.map(asText);
  if (texts.every((it) => it !== null)) {
    return texts.length > 0 && texts.every(isJson) ? ["JSON", "Text", "Hex"] : ["Text", "Hex"];
  }
  return filled.every(protobufLines) ? ["Kubernetes", "Strings", "Hex"] : ["Hex", "Strings"];
}

/**
 * @param {Uint8Array} value
 * @param {Format} format One that `formatsFor` gave.
 */
export function linesOf(value, format) {
  if (value.length === 0) return [];
  const lines = {
    JSON: () => jsonLines(asText(value) ?? ""),
    Text: () => (asText(value) ?? "").split("\n"),
    Kubernetes: () => protobufLines(value) ?? [],
    Strings: () => new TextDecoder("latin1").decode(value).match(/[ -~]{4,}/g) ?? [],
    Hex: () => hexLines(value),
  }[format]();
  /** @type {string[]} */
  const folded = [];
  for (const line of lines) {
    if (line.length <= LONGEST_LINE) folded.push(line);
    else for (const [piece] of line.matchAll(FOLD)) folded.push(piece);
  }
  return folded;
}

const FOLD = new RegExp(`.{1,${LONGEST_LINE}}`, "gsu");

/** @param {string} text */
function isJson(text) {
  try {
    return typeof JSON.parse(text) === "object";
  } catch {
    return false;
  }
}

const DIGITS = Array.from({ length: 256 }, (_, byte) => `${byte.toString(16).padStart(2, "0")} `);

/** @param {Uint8Array} value */
function hexLines(value) {
  const lines = [];
  for (let offset = 0; offset < value.length; offset += 16) {
    let [digits, letters] = ["", ""];
    for (const byte of value.subarray(offset, offset + 16)) {
      digits += DIGITS[byte];
      letters += byte >= 32 && byte < 127 ? String.fromCharCode(byte) : "·";
    }
    lines.push(`${offset.toString(16).padStart(6, "0")}  ${digits.padEnd(48)} ${letters}`);
  }
  return lines;
}
