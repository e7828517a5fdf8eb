// The value of the chosen revision, or its changes. Nothing is fetched until the operator asks.

import { fetchValue } from "../api.js";
import { button, fill, html, keepingFocus } from "../dom.js";
import { diffViewer, valueViewer } from "../values/viewer.js";
import { choice } from "../widgets/controls.js";
import { empty, fetched, panel } from "../widgets/panel.js";
import { muted } from "../widgets/table.js";

/** @import { Change } from "../answers.js" */
/** @typedef {"Hidden" | "Value" | "Changes"} Mode */

/** @type {Mode[]} */
const MODES = ["Hidden", "Value", "Changes"];

/**
 * @param {string} key
 * @param {Change[]} changes Newest first. The caller may add older ones, and then `refresh`.
 * @param {AbortSignal} leaving
 */
export function valuePanel(key, changes, leaving) {
  const box = html("div", { class: "value" });
  const caption = muted();
  /** @type {Mode} */
  let mode = "Hidden";
  let chosen = changes[0];
  /** @type {Change | undefined} What the operator has picked to compare with. */
  let base;
  let drawing = new AbortController();

  /** @param {Mode} next */
  function setMode(next) {
    mode = next;
    refresh();
    /** @type {HTMLElement | null} */ (box.querySelector("[aria-pressed=true]"))?.focus();
  }

  function refresh() {
    drawing.abort();
    drawing = new AbortController();
    const other = base ?? changes[changes.indexOf(chosen) + 1];
    const picker = mode === "Changes" && changes.length > 1 && basePicker(other);
    const toolbar = html("div", { class: "toolbar" }, choice("Show", MODES, mode, setMode), picker);
    fill(caption, `at revision ${chosen.revision}`);
    const signal = AbortSignal.any([leaving, drawing.signal]);
    keepingFocus(box, () => fill(box, toolbar, content(other, signal)));
  }

  /** @param {Change | undefined} other */
  function basePicker(other) {
    const options = changes
      .filter((it) => it !== chosen)
      .map((it) => html("option", { selected: it === other }, it.revision));
    const select = html("select", {}, !other && html("option", { value: "" }, "none"), options);
    select.addEventListener("change", () => {
      base = changes.find((it) => it.revision === select.value);
      refresh();
    });
    return html("label", { class: "muted" }, "Compare with revision ", select);
  }

  /**
   * @param {Change | undefined} other
   * @param {AbortSignal} signal
   */
  function content(other, signal) {
    /** @param {Change | undefined} change */
    const read = async (change) =>
      !change || change.deleted ? new Uint8Array() : fetchValue(key, change.readAt, signal);

    if (mode === "Hidden") {
      const state = empty("The value is hidden", "It may be a secret, so it has not been fetched.");
      state.append(button("Show the value", () => setMode("Value"), { class: "primary" }));
      return state;
    }
    if (mode === "Value") {
      if (chosen.deleted) return empty("No value", "This revision deleted the key.");
      return fetched({ load: () => read(chosen), draw: valueViewer, leaving: signal });
    }
    if (!other && chosen.version !== "1") {
      return empty("Nothing to compare with", "The revision before this one is not in the list.");
    }
    const isOlder = !other || changes.indexOf(other) > changes.indexOf(chosen);
    return fetched({
      load: () => Promise.all((isOlder ? [other, chosen] : [chosen, other]).map(read)),
      draw: ([before, after]) => diffViewer(before, after),
      leaving: signal,
    });
  }

  /** @param {Change} change */
  function show(change) {
    [chosen, base] = [change, undefined];
    refresh();
  }

  return { element: panel("Value", box, caption), show, refresh };
}
