// The span of time that the archive can restore.

import { ask } from "../api.js";
import { html } from "../dom.js";
import { duration } from "../format.js";
import { empty, fetched, note, panel } from "../widgets/panel.js";
import { muted, table, time } from "../widgets/table.js";

/** @import { Backups, Span } from "../answers.js" */

/** Listing an archive is slow, and an object store charges for it. */
const EVERY_MS = 300_000;
const MOST_ROWS = 5;

/** @param {AbortSignal} leaving */
export function backupsPanel(leaving) {
  const load = () => ask("backups", {}, leaving);
  const waiting = "Listing the archive…";
  const body = fetched({ load, draw, leaving, everyMs: EVERY_MS, waiting });
  return panel("Backups", body, muted("Listed every five minutes"));
}

/** @param {Backups | { missing: string }} backups */
function draw(backups) {
  if ("missing" in backups) return empty("No backups to show", backups.missing);
  const { url, spans } = backups;
  const place = html("code", {}, url);
  if (spans.length === 0) return empty("Nothing can be restored yet", place, " has no base yet.");

  const start = (/** @type {Span} */ span) => Date.parse(span.fromTime);
  const end = (/** @type {Span} */ span) => Date.parse(span.toTime);
  const from = Math.min(...spans.map(start));
  const whole = Math.max(...spans.map(end)) - from;
  const bars = spans.map((span) => {
    const bar = html("span");
    bar.style.left = `${whole && (100 * (start(span) - from)) / whole}%`;
    bar.style.width = `${whole ? (100 * (end(span) - start(span))) / whole : 100}%`;
    return bar;
  });
  const claim =
    spans.length === 1 ? "any moment of this span" : "any moment of these spans, and none between";
  const older = spans.length - MOST_ROWS;
  return [
    html(
      "div",
      { class: "padded" },
      html("p", {}, place, ` can restore ${claim}.`),
      html("div", { class: "spans", "aria-hidden": "true" }, bars),
    ),
    table(spans.slice(-MOST_ROWS), [
      { title: "Timeline", cell: (it) => html("code", {}, it.timeline) },
      { title: "From", cell: (it) => time(it.fromTime) },
      { title: "To", cell: (it) => time(it.toTime) },
      { title: "Length", numeric: true, cell: (it) => duration((end(it) - start(it)) / 1000) },
      { title: "Revisions", numeric: true, cell: (it) => `${it.fromRevision}–${it.toRevision}` },
    ]),
    older > 0 && note(`The oldest ${older} are left out here; quorate backup list shows them`),
  ];
}
