// Tables, and the small things that stand in their cells.

import { html } from "../dom.js";
import { dateAndTime } from "../format.js";

/** @import { Child } from "../dom.js" */
/**
 * @template Row
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: Row) => Child | Child[]} cell
 * @property {boolean} [numeric]
 */

/**
 * In a narrow window each row becomes a card, whose cells repeat their columns' titles.
 * @template Row
 * @param {Row[]} rows
 * @param {Column<Row>[]} columns
 */
export function table(rows, columns) {
  const style = (/** @type {Column<Row>} */ column) => column.numeric && "numeric";
  const titles = columns.map((it) => html("th", { scope: "col", class: style(it) }, it.title));
  const cells = (/** @type {Row} */ row) =>
    columns.map((it) => {
      const cell = html("td", { class: style(it), "data-title": it.title }, it.cell(row));
      cell.classList.toggle("blank", cell.textContent === "–");
      return cell;
    });
  const body = rows.map((row) => html("tr", {}, cells(row)));
  return html("table", {}, html("thead", {}, html("tr", {}, titles)), html("tbody", {}, body));
}

/**
 * A bar beside a number, which says the same.
 * @param {number} fraction
 * @param {string} [tone]
 */
export function meter(fraction, tone = "") {
  const filled = html("span");
  filled.style.width = `${Math.min(1, fraction || 0) * 100}%`;
  return html("span", { class: `meter ${tone}`, "aria-hidden": "true" }, filled);
}

/**
 * @param {string} text
 * @param {string} [tone] good, warn, bad or accent.
 */
export const badge = (text, tone = "") => html("span", { class: `badge ${tone}` }, text);

/** @param {(Child | Child[])[]} text */
export const muted = (...text) => html("span", { class: "muted" }, ...text);

/** @param {string} text In RFC 3339. */
export const time = (text) =>
  html("time", { datetime: text, title: text }, dateAndTime(new Date(text)));

/** @param {[label: string, value: Child | Child[], detail?: Child][]} items */
export function figures(items) {
  const figure = (/** @type {typeof items[0]} */ [label, value, detail]) =>
    html("div", {}, html("dt", {}, label), html("dd", {}, value, html("small", {}, detail)));
  return html("dl", { class: "figures" }, items.map(figure));
}
