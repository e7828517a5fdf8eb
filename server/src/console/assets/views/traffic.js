// Who is hammering it?

import { ask } from "../api.js";
import { fill, html } from "../dom.js";
import { count, duration, rate, sentence, size } from "../format.js";
import { href } from "../routes.js";
import { choice } from "../widgets/controls.js";
import { keyLink, keyName } from "../widgets/key-name.js";
import { empty, fetched, heading, note, panel } from "../widgets/panel.js";
import { figures, meter, table } from "../widgets/table.js";

/** @import { Child } from "../dom.js" */
/** @import { EtcdMember, Load, Sample, Share } from "../answers.js" */

const EVERY_MS = 3000;
const ROWS = 10;

/** @type {Record<string, keyof Load>} */
const MEASURES = { Requests: "requests", Bytes: "bytes", Time: "seconds" };

/** @type {import("../main.js").View} */
export function trafficView(_, leaving) {
  const body = html("div", { class: "stack" });
  let ranking = new AbortController();
  /** @param {string} label */
  const rankBy = (label) => {
    ranking.abort();
    ranking = new AbortController();
    const signal = AbortSignal.any([leaving, ranking.signal]);
    const load = () => ask("top", {}, signal);
    fill(
      body,
      fetched({
        load,
        draw: (it) => draw(it, MEASURES[label]),
        leaving: signal,
        everyMs: EVERY_MS,
      }),
    );
  };
  rankBy("Requests");
  const picker = choice("Rank by", Object.keys(MEASURES), "Requests", rankBy);
  return [
    heading("Traffic", "Who asked for what in the last minute, through all members.", picker),
    body,
  ];
}

/**
 * @param {Sample | { missing: string }} sample
 * @param {keyof Load} measure
 */
function draw(sample, measure) {
  if ("missing" in sample)
    return panel("Top clients", empty("Traffic cannot be shown", sentence(sample.missing)));
  const { total, refusals, slowWatchers, leases, notes } = sample;
  const etcds = sample.etcdMembers.map(etcdPanel);
  if (sample.members.length === 0)
    return [...notes.map(note), html("div", { class: "columns" }, etcds)];
  const seconds = Math.max(1, sample.seconds);
  const each = (/** @type {Load} */ load) => duration(load.seconds / (load.requests || 1));

  /**
   * @param {string} title
   * @param {string} noun
   * @param {Share[]} shares
   * @param {(name: string) => Child} show
   */
  function ranked(title, noun, shares, show) {
    const rows = shares.toSorted((a, b) => b[measure] - a[measure]).slice(0, ROWS);
    /** @type {(load: Load, column: keyof Load) => Child} */
    const bar = (load, column) => column === measure && meter(load[measure] / total[measure]);
    const list = table(rows, [
      { title: noun, cell: (it) => show(it.name) },
      {
        title: "Requests/s",
        numeric: true,
        cell: (it) => [rate(it.requests / seconds), bar(it, "requests")],
      },
      {
        title: "Bytes/s",
        numeric: true,
        cell: (it) => [size(Math.round(it.bytes / seconds)), bar(it, "bytes")],
      },
      {
        title: "Time taken",
        numeric: true,
        cell: (it) => [duration(it.seconds), bar(it, "seconds")],
      },
    ]);
    return panel(title, rows.length > 0 ? list : empty("All quiet", "None in the last minute."));
  }

  const prefixLink = (/** @type {string} */ prefix) =>
    html("a", { href: href("keys", { prefix }) }, prefix ? keyName(prefix) : "(no prefix)");
  const refused = table(refusals.slice(0, ROWS), [
    { title: "Client", cell: (it) => keyName(it.client) },
    { title: "Reason", cell: (it) => it.reason },
    { title: "Times", numeric: true, cell: (it) => count(it.count) },
  ]);
  const slow = table(slowWatchers.slice(0, ROWS), [
    { title: "Client", cell: (it) => [keyName(it.client), html("small", {}, it.address)] },
    { title: "Watches", cell: (it) => keyName(it.key) },
    { title: "Revisions behind", numeric: true, cell: (it) => count(it.revisionsBehind) },
    { title: "For", numeric: true, cell: (it) => duration(it.secondsBehind) },
  ]);
  return [
    figures([
      ["Requests a second", rate(total.requests / seconds), `over ${duration(seconds)}`],
      ["Traffic a second", size(Math.round(total.bytes / seconds)), "requests and replies"],
      ["Mean time to answer", each(total)],
      ["Leases", count(leases.count)],
    ]),
    ...notes.map(note),
    html(
      "div",
      { class: "columns" },
      ranked("Top clients", "Client", sample.clients, keyName),
      ranked("Top methods", "Method", sample.methods, keyName),
      ranked("Top prefixes", "Prefix", sample.prefixes, prefixLink),
      ranked("Top keys", "Key", sample.keys, keyLink),
      panel("Refused", refusals.length > 0 ? refused : empty("None", "No request was refused.")),
      panel(
        "Slow watchers",
        slowWatchers.length > 0 ? slow : empty("None", "Every watcher keeps up."),
      ),
      etcds,
    ),
  ];
}

/** @param {EtcdMember} member */
function etcdPanel({ name, methods }) {
  const list = table(methods.slice(0, ROWS), [
    { title: "Method", cell: (it) => keyName(it.name) },
    { title: "Requests/s", numeric: true, cell: (it) => rate(it.perSecond) },
  ]);
  return panel(
    `Methods on ${name}`,
    methods.length > 0 ? list : empty("All quiet", "None in the last second."),
  );
}
