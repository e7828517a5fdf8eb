// The last hour, as each member remembers it.

import { ask } from "../api.js";
import { html } from "../dom.js";
import { duration, rate, size } from "../format.js";
import { lineChart } from "../widgets/chart.js";
import { empty, fetched, note, panel } from "../widgets/panel.js";
import { muted } from "../widgets/table.js";

/** @import { Charts, Moment } from "../answers.js" */

const EVERY_MS = 10_000;

/** @type {[string, (moment: Moment) => number | null, (value: number) => string][]} */
const MEASURES = [
  ["Requests a second", (it) => it.requests, rate],
  ["New revisions a second", (it) => it.revisions, rate],
  ["Failed requests a second", (it) => it.failures, rate],
  ["Disk sync, 99th percentile", (it) => it.fsyncP99Seconds, duration],
  ["Client traffic a second", (it) => it.receivedBytes + it.sentBytes, size],
  ["Data", (it) => it.dataBytes, size],
];

/** @param {AbortSignal} leaving */
export function chartsPanel(leaving) {
  const load = () => ask("charts", {}, leaving);
  const body = fetched({ load, draw, leaving, everyMs: EVERY_MS });
  return panel("The last hour", body, muted("By member, every ten seconds"));
}

/** @param {Charts} charts */
function draw({ members, notes }) {
  if (members.length === 0) return empty("No charts", notes.join(" "));
  const times = members.flatMap((it) => it.moments.map((moment) => moment.time));
  if (times.length === 0) {
    return empty("Nothing to draw yet", "A member takes its first reading after ten seconds.");
  }
  const to = Math.max(...times);
  // A young cluster's few minutes would be a sliver of the hour, so they get the whole width.
  const from = Math.max(to - 3600, Math.min(to - 120, ...times));
  const charts = MEASURES.map(([title, measure, format]) => {
    const series = members.map(({ name, moments }) => ({
      name,
      points: moments
        .filter((it) => it.time >= from)
        .map((it) => ({ time: it.time, value: measure(it) })),
    }));
    return lineChart({ title, series, format, from, to });
  });
  return [html("div", { class: "charts" }, charts), ...notes.map(note)];
}
