// A line chart over time. The pointer or the arrow keys pick the moment that its legend shows.

import { fill, html, svg } from "../dom.js";
import { clock, minute } from "../format.js";

/**
 * @typedef {object} Series
 * @property {string} name
 * @property {{ time: number, value: number | null }[]} points Oldest first, in Unix seconds.
 */

/** The drawing is stretched to fit, so its text is outside it. */
const SIDE = 1000;
const STEP_SECONDS = 10;
/** Points that are further apart are not joined: the member was not running. */
const GAP_SECONDS = 35;
const COLOURS = 6;

/** @type {Map<string, number | undefined>} By title, so that a chart that is redrawn keeps it. */
const pickedTimes = new Map();

/**
 * @param {object} chart
 * @param {string} chart.title
 * @param {Series[]} chart.series
 * @param {(value: number) => string} chart.format
 * @param {number} chart.from
 * @param {number} chart.to
 */
export function lineChart({ title, series, format, from, to }) {
  const top = roundUp(Math.max(...series.flatMap((it) => it.points.map((at) => at.value ?? 0))));
  const x = (/** @type {number} */ time) => ((time - from) / (to - from)) * SIDE;
  const y = (/** @type {number} */ value) => SIDE - (value / top) * SIDE;
  const colour = (/** @type {number} */ place) => `colour-${place % COLOURS}`;

  const cursor = svg("line", { class: "cursor", y2: SIDE });
  const lines = series.flatMap(({ points }, place) =>
    runs(points).map((run) => {
      const line = run.map((at) => `${x(at.time).toFixed(1)},${y(at.value).toFixed(1)}`).join("L");
      // The last step has no length, and makes a lone point a dot.
      return svg("path", { class: `series ${colour(place)}`, d: `M${line}h0` });
    }),
  );
  const grid = [0, SIDE / 2, SIDE].map((at) => svg("line", { x2: SIDE, y1: at, y2: at }));
  const frame = { viewBox: `0 0 ${SIDE} ${SIDE}`, preserveAspectRatio: "none", role: "img" };
  const label = `${title}. The arrow keys move through time.`;
  const plot = svg("svg", { ...frame, tabindex: 0, "aria-label": label }, grid, lines, cursor);
  const when = html("span", { class: "muted when" });
  const legend = html("ul", { class: "legend" });

  let picked = to;
  /** @param {number} [time] Without it, the newest values are shown. */
  function pick(time) {
    pickedTimes.set(title, time);
    picked = Math.max(from, Math.min(to, time ?? to));
    cursor.setAttribute("transform", `translate(${x(picked)})`);
    cursor.classList.toggle("shown", time !== undefined);
    fill(when, time === undefined ? "" : clock(new Date(picked * 1000)));
    const entries = series.map(({ name, points }, place) => {
      const point = points.findLast((at) => at.time <= picked + STEP_SECONDS / 2);
      const value = point && picked - point.time < GAP_SECONDS ? point.value : null;
      const text = html("b", {}, value === null ? "–" : format(value));
      return html("li", { class: colour(place) }, `${name} `, text);
    });
    fill(legend, entries);
  }

  plot.addEventListener("pointermove", (event) => {
    const { left, width } = plot.getBoundingClientRect();
    pick(from + ((event.clientX - left) / width) * (to - from));
  });
  plot.addEventListener("keydown", (event) => {
    const step = event.shiftKey ? 6 * STEP_SECONDS : STEP_SECONDS;
    const time = { ArrowLeft: picked - step, ArrowRight: picked + step, Home: from, End: to }[
      event.key
    ];
    if (time === undefined) return;
    event.preventDefault();
    legend.ariaLive = "polite";
    pick(time);
  });
  for (const leaving of ["pointerleave", "blur"]) plot.addEventListener(leaving, () => pick());
  plot.addEventListener("focus", () => pick(picked));
  pick(pickedTimes.get(title));

  const times = [from, (from + to) / 2, to].map((time) => minute(new Date(time * 1000)));
  return html(
    "figure",
    { class: "chart" },
    html("figcaption", {}, title, when),
    axis("values", [format(top), format(top / 2), "0"]),
    plot,
    axis("times", times),
    legend,
  );
}

/**
 * @param {string} kind
 * @param {string[]} labels
 */
function axis(kind, labels) {
  const marks = labels.map((it) => html("span", {}, it));
  return html("div", { class: `axis ${kind}`, "aria-hidden": "true" }, marks);
}

/**
 * The stretches without a gap.
 * @param {Series["points"]} points
 */
function runs(points) {
  /** @type {{ time: number, value: number }[][]} */
  const found = [];
  let last = -Infinity;
  for (const { time, value } of points) {
    if (value === null) continue;
    if (time - last > GAP_SECONDS) found.push([]);
    found[found.length - 1].push({ time, value });
    last = time;
  }
  return found;
}

/**
 * To a number whose half is round too.
 * @param {number} value
 */
function roundUp(value) {
  if (!(value > 0)) return 2;
  const power = 10 ** Math.floor(Math.log10(value));
  return power * ([1, 2, 3, 4, 6, 8].find((it) => it * power >= value) ?? 10);
}
