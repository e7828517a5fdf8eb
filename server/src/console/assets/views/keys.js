// The key browser: one page of keys at a time, without their values.

import { ask } from "../api.js";
import { button, fill, html, keepingFocus } from "../dom.js";
import { count, plural } from "../format.js";
import { href } from "../routes.js";
import { keyLink, keyName, trail } from "../widgets/key-name.js";
import { empty, fetched, heading } from "../widgets/panel.js";
import { muted, table } from "../widgets/table.js";

/** @import { KeyPage } from "../answers.js" */
/**
 * @typedef {object} Place
 * @property {string} prefix
 * @property {string} from
 * @property {string[]} earlier Where the pages before this one began. etcd would sort a whole
 *   range to read it backwards.
 */

const REMEMBERED_PAGES = 1000;

/** @type {import("../main.js").View} */
export function keysView(query, leaving) {
  const prefix = field("prefix", "/registry/pods/");
  const from = field("from", "optional");
  const results = html("section", { class: "panel key-list", "aria-label": "Keys" });
  const way = html("div", { class: "way" });
  let turning = new AbortController();

  /** @param {Place} place */
  function show(place) {
    turning.abort();
    turning = new AbortController();
    const signal = AbortSignal.any([leaving, turning.signal]);
    history.replaceState(
      place.earlier,
      "",
      href("keys", { prefix: place.prefix, from: place.from }),
    );
    fill(
      way,
      trail(place.prefix, (it) => href("keys", { prefix: it })),
    );
    const load = () => ask("keys", { prefix: place.prefix, from: place.from }, signal);
    /** @param {KeyPage} page */
    const draw = (page) => [pager(page, place, turn), listing(page, place)];
    fill(results, fetched({ load, draw, leaving: signal }));

    /**
     * The old page stays until the new one is here, so that Next keeps the keyboard's focus.
     * @param {Place} next
     */
    async function turn(next) {
      const asked = { prefix: next.prefix, from: next.from };
      const page = await ask("keys", asked, signal).catch(() => null);
      if (signal.aborted) return;
      if (!page) return show(next);
      history.replaceState(next.earlier, "", href("keys", asked));
      keepingFocus(results, () => fill(results, pager(page, next, turn), listing(page, next)));
    }
  }

  const open = button("Open as a key", () => {
    if (prefix.value) location.hash = href("key", { key: prefix.value });
    else prefix.focus();
  });
  const form = html(
    "form",
    { class: "search", role: "search" },
    html("label", {}, "Prefix, or a key's whole name", prefix),
    html("label", {}, "Start at", from),
    html("button", { class: "primary" }, "List"),
    open,
  );
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    show({ prefix: prefix.value, from: from.value, earlier: [] });
  });

  prefix.value = query.get("prefix") ?? "";
  from.value = query.get("from") ?? "";
  show({ prefix: prefix.value, from: from.value, earlier: history.state ?? [] });
  const hint =
    "A deleted key opens by its whole name. Type any byte as \\xff, and a backslash as \\\\.";
  return [heading("Keys", hint), form, way, results];
}

/**
 * @param {string} name
 * @param {string} placeholder
 */
function field(name, placeholder) {
  const plain = { spellcheck: "false", autocomplete: "off", autocapitalize: "off" };
  return html("input", { name, placeholder, ...plain });
}

/**
 * @param {KeyPage} page
 * @param {Place} place
 * @param {(place: Place) => void} turn
 */
function pager({ keys, total, skipped, next }, { prefix, from, earlier }, turn) {
  if (total === 0) return null;
  /**
   * @param {string} label
   * @param {Place | false} target
   */
  const step = (label, target) =>
    button(label, () => target && turn(target), { "aria-disabled": !target && "true" });
  const range = keys.length > 0 ? `${count(skipped + 1)}–${count(skipped + keys.length)}` : "None";
  const position = muted(`${range} of ${plural(total, "key")}`);
  position.role = "status";
  const last = earlier.at(-1);
  const passed = [...earlier, from].slice(-REMEMBERED_PAGES);
  return html(
    "div",
    { class: "toolbar" },
    position,
    html(
      "div",
      { class: "steps" },
      step("First", skipped > 0 && { prefix, from: "", earlier: [] }),
      step("Previous", last !== undefined && { prefix, from: last, earlier: earlier.slice(0, -1) }),
      step("Next", next !== null && { prefix, from: next, earlier: passed }),
    ),
  );
}

/**
 * @param {KeyPage} page
 * @param {Place} place
 */
function listing({ keys, total }, { prefix, from }) {
  if (keys.length === 0) {
    if (total > 0) return empty("No keys from here on", "All sort before ", keyName(from), ".");
    if (!prefix)
      return empty("The cluster has no keys", "They appear here once a client puts one.");
    const history = html("a", { href: href("key", { key: prefix }) }, "look for its history");
    return empty("No key begins with this", "If it is the name of a deleted key, ", history, ".");
  }
  const list = table(keys, [
    { title: "Key", cell: (it) => keyLink(it.key) },
    { title: "Version", numeric: true, cell: (it) => it.version },
    { title: "Created at revision", numeric: true, cell: (it) => it.createRevision },
    { title: "Changed at revision", numeric: true, cell: (it) => it.modRevision },
  ]);
  list.addEventListener("keydown", (event) => {
    const row = event.target instanceof Element ? event.target.closest("tr") : null;
    const neighbour = { ArrowUp: row?.previousElementSibling, ArrowDown: row?.nextElementSibling }[
      event.key
    ];
    if (!neighbour) return;
    event.preventDefault();
    neighbour.querySelector("a")?.focus();
  });
  return list;
}
