// Shows a value, or the difference between two, a few hundred lines at a time.

import { button, fill, html } from "../dom.js";
import { count, plural, size } from "../format.js";
import { choice } from "../widgets/controls.js";
import { empty, note } from "../widgets/panel.js";
import { muted } from "../widgets/table.js";
import { diff } from "./diff.js";
import { formatsFor, linesOf } from "./formats.js";
import { visible } from "./text.js";

/** @import { Child } from "../dom.js" */
/** @import { Line } from "./diff.js" */
/** @import { Format } from "./formats.js" */

const BATCH_LINES = 400;
const BATCH_LETTERS = 40_000;

/** @param {Uint8Array<ArrayBuffer>} value */
export function valueViewer(value) {
  if (value.length === 0) return empty("The value is empty", "The key exists, and holds no bytes.");
  const about = [muted(size(value.length)), button("Save", () => save(value))];
  return withFormats([value], about, (format) => {
    const lines = linesOf(value, format);
    if (lines.length === 0) return empty("No readable strings", "Hex shows every byte.");
    return listing(
      lines.length,
      (at) => ({ kind: "same", text: lines[at], number: at + 1 }),
      format,
    );
  });
}

/**
 * @param {Uint8Array} before
 * @param {Uint8Array} after
 */
export function diffViewer(before, after) {
  if (before.length === after.length && before.every((byte, place) => byte === after[place])) {
    return empty("No difference", "Both revisions hold the same bytes.");
  }
  const about = [muted(`${size(before.length)} → ${size(after.length)}`)];
  return withFormats([before, after], about, (format) => {
    const { lines, isRough, isSame } = diff(linesOf(before, format), linesOf(after, format));
    if (isSame) return empty(`No difference as ${format}`, "The bytes do differ; Hex shows where.");
    const rough =
      "So much has changed that all from the first change to the last shows as replaced";
    return [isRough && note(rough), listing(lines.length, (at) => lines[at], format)];
  });
}

/**
 * @param {Uint8Array[]} values
 * @param {Child[]} about
 * @param {(format: Format) => Child | Child[]} draw
 */
function withFormats(values, about, draw) {
  const formats = formatsFor(values);
  const body = html("div", {}, draw(formats[0]));
  const picker = choice("Format", formats, formats[0], (format) => fill(body, draw(format)));
  return html("div", {}, html("div", { class: "toolbar" }, picker, about), body);
}

/**
 * @param {number} total
 * @param {(place: number) => Line} lineAt
 * @param {Format} format
 */
function listing(total, lineAt, format) {
  const region = { tabindex: 0, role: "region", "aria-label": `${format} lines` };
  const lines = html("div", { class: `lines as-${format.toLowerCase()}`, ...region });
  const progress = muted();
  const more = html("div", { class: "toolbar" }, button("Show more", extend), progress);
  let shown = 0;

  function extend() {
    const end = Math.min(total, shown + BATCH_LINES);
    for (let letters = 0; shown < end && letters < BATCH_LETTERS; shown++) {
      const line = lineAt(shown);
      letters += line.text.length;
      lines.append(drawLine(line, format));
    }
    fill(progress, `${count(shown)} of ${plural(total, "line")}`);
    if (shown === total && more.contains(document.activeElement)) lines.focus();
    more.hidden = shown === total;
  }

  extend();
  return html("div", {}, lines, more);
}

/**
 * @param {Line} line
 * @param {Format} format
 */
function drawLine({ kind, text, number }, format) {
  const tag = kind === "added" ? "ins" : kind === "removed" ? "del" : "span";
  const hasSyntax = kind !== "skipped" && (format === "JSON" || format === "Kubernetes");
  const content = html(tag, {}, hasSyntax ? coloured(text) : visible(text));
  return html("div", { class: `line ${kind}`, "data-number": number }, content);
}

/** @param {string} text A line such as `"name": "value",` or `3: 17`. */
function coloured(text) {
  const [, indent = "", name = "", rest = text] =
    /^( *)("(?:[^"\\]|\\.)*"(?=: )|\d+(?=: | \{))?(.*)$/s.exec(text) ?? [];
  const [, colon = "", value = rest, comma = ""] = /^(: )?(.*?)(,?)$/s.exec(rest) ?? [];
  const kind = value.startsWith('"') ? "string" : /^[\w-]/.test(value) && "literal";
  const label = name && html("span", { class: "name" }, visible(name));
  return [indent, label, colon, html("span", { class: kind }, visible(value)), comma];
}

/** @param {Uint8Array<ArrayBuffer>} value */
function save(value) {
  const href = URL.createObjectURL(new Blob([value], { type: "application/octet-stream" }));
  html("a", { href, download: "value.bin" }).click();
  URL.revokeObjectURL(href);
}
