// Is it well?

import { fill, html, keepingFocus } from "../dom.js";
import { count, duration, percent, plural, sentence, size } from "../format.js";
import { onPulse } from "../pulse.js";
import { heading, empty, isBeingSelected, loading, note, panel } from "../widgets/panel.js";
import { badge, figures, meter, muted, table } from "../widgets/table.js";
import { backupsPanel } from "./overview-backups.js";
import { chartsPanel } from "./overview-charts.js";

/** @import { Member, Problem, Status } from "../answers.js" */

/** @type {import("../main.js").View} */
export function overviewView(_, leaving) {
  const now = html("div", { class: "stack" });
  onPulse(({ status, lost }) => {
    if (isBeingSelected(now)) return;
    const absent = lost
      ? empty("No status yet", "It will appear once there is a connection.")
      : loading();
    keepingFocus(now, () => fill(now, status ? draw(status) : panel("Members", absent)));
  }, leaving);
  return [
    heading("Overview", "The cluster now, and over the last hour."),
    now,
    chartsPanel(leaving),
    backupsPanel(leaving),
  ];
}

/** @param {Status} status */
function draw(status) {
  const { members, problems, notes } = status;
  return [
    summary(status),
    problems.length > 0 &&
      panel("Problems", html("ul", { class: "problems" }, problems.map(problem))),
    panel("Members", [memberTable(members), ...notes.map(note)]),
  ];
}

/** @param {Status} status */
function summary({ members, problems, revision }) {
  const answering = members.filter((it) => !it.error);
  const leader = members.find((it) => it.role === "leader");
  const [fullest] = answering.toSorted((a, b) => (b.dataBytes ?? 0) - (a.dataBytes ?? 0));
  const { dataBytes, quotaBytes } = fullest ?? {};
  const lags = members.flatMap((it) => it.backupLagSeconds ?? []);
  return figures([
    [
      "Members answering",
      `${answering.length} of ${members.length}`,
      problems.length > 0 ? plural(problems.length, "problem") : "no problems found",
    ],
    ["Leader", leader?.name ?? "None", revision ? `at revision ${revision}` : null],
    [
      "Data",
      known(dataBytes, size),
      dataBytes && quotaBytes
        ? `${percent(dataBytes / quotaBytes)} of the ${size(quotaBytes)} quota`
        : null,
    ],
    lags.length > 0
      ? ["Backup lag", duration(Math.max(...lags)), "behind the newest write"]
      : ["Backup lag", "–", "no member reports a backup"],
  ]);
}

/** @param {Problem} problem */
function problem({ severity, text, fix }) {
  const pieces = fix.split("`").map((it, place) => (place % 2 ? html("code", {}, it) : it));
  const advice = html("p", { class: "muted" }, pieces);
  const words = html("div", {}, html("b", {}, sentence(text)), advice);
  return html("li", {}, badge(severity, severity === "warning" ? "warn" : "bad"), words);
}

/**
 * @param {number | null | undefined} value
 * @param {(value: number) => string} format
 */
const known = (value, format) => (value == null ? "–" : format(value));

/** @param {Member[]} members */
function memberTable(members) {
  /** @param {Member} member */
  const state = ({ error, role, alarms }) => [
    error ? badge("no answer", "bad") : badge(role, role === "leader" ? "accent" : ""),
    ...alarms.map((it) => badge(it, "bad")),
  ];
  /** @param {Member} member */
  const data = ({ dataBytes, quotaBytes }) => {
    const part = dataBytes && quotaBytes ? dataBytes / quotaBytes : null;
    return [known(dataBytes, size), part !== null && meter(part, part > 0.8 ? "bad" : "")];
  };
  /** @param {Member} member */
  const expiry = ({ certificateExpires }) => {
    if (!certificateExpires) return "–";
    const left = (Date.parse(certificateExpires) - Date.now()) / 1000;
    return left > 0 ? `${duration(left)} left` : badge("expired", "bad");
  };
  return table(members, [
    { title: "Member", cell: (it) => [html("b", {}, it.name || it.id), " ", muted(it.url)] },
    { title: "Role", cell: state },
    { title: "Server", cell: (it) => [it.server, it.version].filter(Boolean).join(" ") || "–" },
    { title: "Entries behind", numeric: true, cell: (it) => known(it.lagEntries, count) },
    { title: "Disk sync p99", numeric: true, cell: (it) => known(it.fsyncP99Seconds, duration) },
    { title: "Data", numeric: true, cell: data },
    { title: "Certificate", numeric: true, cell: expiry },
  ]);
}
