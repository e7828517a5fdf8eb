// One key, live or deleted: its state, its revisions, and who changed it.

import { ask, reason } from "../api.js";
import { button, fill, html } from "../dom.js";
import { duration, size } from "../format.js";
import { href } from "../routes.js";
import { command } from "../widgets/controls.js";
import { keyName, trail } from "../widgets/key-name.js";
import { empty, fetched, note, panel } from "../widgets/panel.js";
import { badge, figures } from "../widgets/table.js";
import { changersOf } from "./key-changers.js";
import { valuePanel } from "./key-value.js";

/** @import { Change, KeyHistory, Undo } from "../answers.js" */

const LEASE_EVERY_MS = 3000;
/** A key may be a megabyte long, which takes a browser a second to lay out. */
const LONGEST_TITLE = 2000;

/** @type {import("../main.js").View} */
export function keyView(query, leaving) {
  const key = query.get("key") ?? "";
  const title = html("h1", {}, keyName(key));
  const way = trail(key, (prefix) => href("keys", { prefix }));
  const changers = changersOf(key, leaving);
  const body = fetched({
    leaving,
    load: () => ask("key", { key }, leaving),
    draw: (history) => {
      const { wholeKey } = history;
      const showAll = () => fill(title, keyName(wholeKey));
      if (wholeKey.length <= LONGEST_TITLE) showAll();
      else fill(title, keyName(key), " ", button("Show the whole key", showAll));
      const [newest] = history.changes;
      if (!newest) return unknown(history);
      return [
        summary(newest, changers.author(newest.revision), leaving),
        revisions(key, history, leaving),
      ];
    },
  });
  return [html("div", { class: "key-title" }, way, title), body, changers.element];
}

/** @param {KeyHistory} history */
function unknown({ notes }) {
  const advice =
    "It never existed, or its deletion has been compacted. In that case quorate undo can bring " +
    "it back from the backup archive: give it --backup-url, and a --to-time before the deletion.";
  return [panel("History", [empty("No such key in the history", advice), ...notes.map(note)])];
}

/**
 * @param {string} key
 * @param {KeyHistory} history
 * @param {AbortSignal} leaving
 */
function revisions(key, history, leaving) {
  const changes = [...history.changes];
  const value = valuePanel(key, changes, leaving);
  const undo = html("div", { class: "padded" });
  /** @param {Change} change */
  const choose = (change) => {
    value.show(change);
    fill(undo, undoAdvice(history.undo, change, change === changes[0]));
  };
  // Whoever opens a deleted key is after what it last held.
  const first = changes.find((it) => !it.deleted) ?? changes[0];
  const list = html("div", { class: "revisions", role: "radiogroup", "aria-label": "Revisions" });
  const foot = html("div");

  /** @param {KeyHistory} page */
  function append(page) {
    list.append(...page.changes.map((it) => revisionRow(it, it === first, () => choose(it))));
    const older = button("Older revisions", async () => {
      older.disabled = true;
      try {
        const next = await ask("key", { key, before: changes.at(-1)?.revision ?? "" }, leaving);
        changes.push(...next.changes);
        append(next);
        value.refresh();
        list.querySelectorAll("input")[changes.length - next.changes.length]?.focus();
      } catch (error) {
        older.disabled = false;
        fill(foot, html("div", { class: "toolbar" }, older), note(reason(error)));
      }
    });
    fill(foot, page.more && html("div", { class: "toolbar" }, older), page.notes.map(note));
  }

  append(history);
  choose(first);
  const detail = html("div", { class: "stack" }, value.element, panel("Undo", undo));
  return html("div", { class: "key-page" }, panel("History", [list, foot]), detail);
}

/**
 * @param {Change} newest
 * @param {Node} author
 * @param {AbortSignal} leaving
 */
function summary({ deleted, revision, version, valueBytes, lease }, author, leaving) {
  if (deleted) {
    return figures([
      ["State", html("span", { class: "failure" }, "Deleted")],
      ["Deleted at revision", revision],
      ["Deleted by", author],
    ]);
  }
  return figures([
    ["Changed at revision", revision],
    ["Changed by", author],
    ["Version", version],
    ["Size", valueBytes === null ? "–" : size(valueBytes)],
    lease ? ["Lease", leaseState(lease, leaving), `ID ${lease}`] : ["Lease", "None"],
  ]);
}

/**
 * @param {string} id
 * @param {AbortSignal} leaving
 */
function leaseState(id, leaving) {
  return fetched({
    leaving,
    everyMs: LEASE_EVERY_MS,
    load: () => ask("lease", { id }, leaving),
    draw: ({ ttl, grantedTtl }) =>
      ttl < 0 ? "Ended" : `${duration(ttl)} left of ${duration(grantedTtl)}`,
  });
}

/**
 * @param {Change} change
 * @param {boolean} checked
 * @param {() => void} choose
 */
function revisionRow({ revision, deleted, version, valueBytes, lease }, checked, choose) {
  const input = html("input", { type: "radio", name: "revision", value: revision, checked });
  input.addEventListener("change", choose);
  const facts = [`version ${version}`, valueBytes !== null && size(valueBytes), lease && "leased"];
  const detail = !deleted && html("small", {}, facts.filter(Boolean).join(" · "));
  const mark = deleted ? badge("deleted", "bad") : version === "1" && badge("created", "good");
  return html("label", {}, input, html("span", {}, html("b", {}, revision), detail), mark);
}

/**
 * @param {Undo} undo
 * @param {Change} change
 * @param {boolean} isNewest
 */
function undoAdvice(undo, change, isNewest) {
  if (undo.command === null) return undo.notes.map(note);
  const effect = change.deleted
    ? `delete the key, as at revision ${change.revision}`
    : `make the key what it was at revision ${change.revision}`;
  const text = isNewest
    ? `This is the newest revision. Keep this command, and you can later ${effect}.`
    : `Run this to ${effect}.`;
  const lease = `It was on lease ${change.lease}. If that has ended, add --without-gone-leases`;
  return [
    html(
      "p",
      {},
      text,
      " It shows its plan, and writes only if you add ",
      html("code", {}, "--yes"),
      ".",
    ),
    command(`${undo.command} --to-revision=${change.readAt}`),
    change.readAt !== change.revision &&
      note(
        `Revision ${change.revision} has been compacted. The command names ${change.readAt}, ` +
          "at which the key was still the same",
      ),
    change.lease && note(lease),
    ...undo.notes.map(note),
  ];
}
