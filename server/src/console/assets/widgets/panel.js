// A titled box, and the states of whatever must be fetched: loading, failed, empty and shown.

import { reason } from "../api.js";
import { button, fill, html, keepingFocus } from "../dom.js";
import { sentence } from "../format.js";
import { onRecovery, rest } from "../pulse.js";

/** @import { Child } from "../dom.js" */

/**
 * @param {string} title
 * @param {Child} subtitle
 * @param {Child[]} controls
 */
export function heading(title, subtitle, ...controls) {
  const text = html("div", {}, html("h1", {}, title), html("p", { class: "muted" }, subtitle));
  return html("div", { class: "heading" }, text, controls);
}

/**
 * @param {string} title
 * @param {Child | Child[]} body
 * @param {Child} [aside] It stands beside the title.
 */
export function panel(title, body, aside) {
  const header = html("header", {}, html("h2", {}, title), aside);
  return html("section", { class: "panel", "aria-label": title }, header, body);
}

/**
 * @param {string} title
 * @param {(Child | Child[])[]} detail
 */
export function empty(title, ...detail) {
  return html("div", { class: "state" }, html("strong", {}, title), html("p", {}, ...detail));
}

/** @param {string} text */
export const note = (text) => html("p", { class: "note" }, sentence(text));

export const loading = (text = "Loading…") =>
  html("div", { class: "state loading", role: "status" }, text);

/**
 * Fetches something and draws it. After a failure it tries again when the connection is back.
 * @template Data
 * @param {object} source
 * @param {() => Promise<Data>} source.load
 * @param {(data: Data) => Child | Child[]} source.draw
 * @param {AbortSignal} source.leaving
 * @param {number} [source.everyMs] To keep it up to date.
 * @param {string} [source.waiting] What to say meanwhile.
 */
export function fetched({ load, draw, leaving, everyMs, waiting }) {
  const box = html("div", { class: "fetched" }, loading(waiting));
  /** @type {Data | undefined} */
  let shown;
  let hasFailed = false;

  async function refresh() {
    hasFailed = false;
    try {
      const data = await load();
      if (shown && isBeingSelected(box)) return;
      keepingFocus(box, () => fill(box, draw(data)));
      shown = data;
    } catch (error) {
      if (leaving.aborted) return;
      hasFailed = true;
      const why = sentence(reason(error));
      const last = shown;
      keepingFocus(box, () =>
        last ? fill(box, note(`Not up to date: ${why}`), draw(last)) : fill(box, failure(why)),
      );
    }
  }

  /** @param {string} why */
  function failure(why) {
    const again = button("Try again", () => {
      fill(box, loading(waiting));
      refresh();
    });
    const title = html("strong", {}, "This could not be loaded");
    return html("div", { class: "state failed" }, title, html("p", {}, why), again);
  }

  async function follow() {
    while (!leaving.aborted) {
      await refresh();
      if (!everyMs) return;
      await rest(everyMs);
    }
  }

  onRecovery(() => void (hasFailed && refresh()), leaving);
  follow();
  return box;
}

/**
 * Redrawing would take away the text that the operator is about to copy.
 * @param {Element} element
 */
export function isBeingSelected(element) {
  const selection = getSelection();
  return selection?.type === "Range" && element.contains(selection.anchorNode);
}
