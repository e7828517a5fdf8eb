// Who deleted this key? Each member's audit log holds the requests that came through it.

import { ask } from "../api.js";
import { fill, html } from "../dom.js";
import { plural, sentence } from "../format.js";
import { keyName } from "../widgets/key-name.js";
import { empty, fetched, note, panel } from "../widgets/panel.js";
import { badge, muted, table, time } from "../widgets/table.js";

/** @import { Changers, AuditLine } from "../answers.js" */

/**
 * @param {string} key
 * @param {AbortSignal} leaving
 */
export function changersOf(key, leaving) {
  /** @type {(changers: Changers) => Changers} */
  let announce;
  /** @type {Promise<AuditLine[]>} */
  const found = new Promise((resolve) => {
    announce = (changers) => {
      resolve(changers.changes);
      return changers;
    };
  });
  const load = () => ask("changers", { key }, leaving).then(announce);
  const body = fetched({ load, draw, leaving, waiting: "Searching the audit logs…" });
  const element = panel(
    "Who changed it",
    body,
    muted("From the members' audit logs, newest first"),
  );

  /**
   * A place for who made that revision, which is filled once the logs have been searched.
   * @param {string} revision
   */
  function author(revision) {
    const place = html("span", {}, "–");
    found.then((lines) => {
      const line = lines.find((it) => String(it.revision) === revision);
      const name = line && (line.user ?? line.certificate ?? line.address ?? "the cluster itself");
      fill(place, name ?? "Unknown", line && html("small", {}, time(line.time)));
    });
    return place;
  }

  return { element, author };
}

/** @param {Changers} changers */
function draw({ changes, searched, notes }) {
  if (searched.length === 0) {
    if (notes.every((it) => it.endsWith("it has no --audit-log"))) {
      return empty(
        "No member has --audit-log",
        "Start each with it, and later changes will show here.",
      );
    }
    return empty("No audit log could be searched", notes.map(sentence).join(" "));
  }
  const list = table(changes.toReversed(), [
    { title: "When", cell: (it) => time(it.time) },
    { title: "Who", cell: who },
    { title: "What", cell: what },
    { title: "Revision", numeric: true, cell: (it) => String(it.revision ?? "–") },
    { title: "Through", cell: (it) => it.member },
  ]);
  const since = searched
    .map((it) => it.since)
    .sort()
    .at(-1);
  const nobody = empty(
    "No change is on record",
    since ? ["The logs go back to ", time(since), "."] : "The logs are empty.",
  );
  return [changes.length > 0 ? list : nobody, ...notes.map(note)];
}

/** @param {AuditLine} line */
function who({ user, certificate, address, claimedAddress }) {
  const name = user ?? certificate;
  const from = claimedAddress
    ? `${address}, which claims to pass on for ${claimedAddress}`
    : address;
  if (name) return [html("b", {}, name), html("small", {}, from)];
  return from ? [from, html("small", {}, "not logged in")] : "the cluster itself";
}

/** @param {AuditLine} line */
function what({ operation, keys = [], details, result, error }) {
  const last = keys.at(-1);
  const { action = "delete", key = "", rangeEnd, deleted } = last ?? {};
  const range = rangeEnd && [
    deleted ? `, ${plural(deleted, "key")}` : "",
    " from ",
    keyName(key),
    " up to ",
    keyName(rangeEnd),
  ];
  const how = [
    operation,
    details?.lease && ` of lease ${details.lease}`,
    range,
    error && `: ${error}`,
  ];
  return [
    badge(action, action === "delete" ? "bad" : ""),
    result !== "ok" && badge(result === "unknown" ? "may not have happened" : result, "warn"),
    (operation !== "Put" || error) && html("small", {}, how.flat()),
  ];
}
