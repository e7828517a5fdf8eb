// Why is it so big? Each measurement scans the member's whole index, so none is repeated unasked.

import { ask } from "../api.js";
import { button, fill, html } from "../dom.js";
import { count, percent, plural, sentence, size } from "../format.js";
import { href } from "../routes.js";
import { keyName, trail } from "../widgets/key-name.js";
import { empty, fetched, heading, panel } from "../widgets/panel.js";
import { figures, meter, muted, table } from "../widgets/table.js";
import { treemap } from "../widgets/treemap.js";

/** @import { Answers, Space, Usage } from "../answers.js" */
/** @import { Tile } from "../widgets/treemap.js" */

/** @type {import("../main.js").View} */
export function spaceView(query, leaving) {
  const under = query.get("under") ?? "";
  const body = html("div", { class: "stack" });
  /** @param {string} read */
  const measure = (read) => {
    const load = () => ask("space", { under, read }, leaving);
    /** @param {Answers["space"]} space */
    const draw = (space) => {
      if ("missing" in space)
        return panel("Map", empty("Space cannot be measured", sentence(space.missing)));
      return "needsValues" in space ? askToRead(() => measure("values")) : drawSpace(space, under);
    };
    const waiting = "Measuring every key…";
    fill(body, fetched({ load, draw, leaving, waiting }));
  };
  measure("");
  return [
    heading(
      "Space",
      "What the retained data consists of, by prefix.",
      button("Measure again", () => measure("")),
    ),
    trail(under, (prefix) => href("space", { under: prefix })),
    body,
  ];
}

/** @param {() => void} agree */
function askToRead(agree) {
  const cost =
    "The console must fetch every value under this prefix, which loads the member. Only their sizes reach this page.";
  const state = empty("etcd does not tell what takes its space", cost);
  state.append(button("Read every value", agree, { class: "primary" }));
  return panel("Map", state);
}

/**
 * @param {Space} space
 * @param {string} under
 */
function drawSpace({ total, prefixes, revision, compactRevision, hasHistory }, under) {
  if (total.bytes === 0)
    return panel("Map", empty("Nothing is stored here", "No keys, and no history."));

  /** @param {Usage} usage A directory opens in the map, and anything else in the key browser. */
  const target = ({ prefix }) =>
    prefix.endsWith("/") && prefix !== under
      ? href("space", { under: prefix })
      : href("keys", { prefix });
  /** @param {Usage} usage */
  const name = ({ prefix }) =>
    (prefix.startsWith(under) ? prefix.slice(under.length) : prefix) || "(the keys right here)";

  /** @type {Tile[]} */
  const tiles = prefixes.map((it) => ({
    name: name(it),
    detail: `${size(it.bytes)}, ${plural(it.keys, "key")}`,
    size: it.bytes,
    faded: it.historyBytes / it.bytes,
    href: target(it),
  }));
  const rest = prefixes.reduce((left, it) => left - it.bytes, total.bytes);
  tiles.push({ name: "all others", detail: size(rest), size: rest, faded: 0 });

  const browse = html("a", { href: href("keys", { prefix: under }) }, "Browse them");
  const compacted = compactRevision ? `since revision ${compactRevision}` : "never compacted";
  const ifKnown = (/** @type {string} */ text) => (hasHistory ? text : "–");
  const noHistory = "etcd does not tell";
  const list = table(prefixes, [
    { title: "Prefix", cell: (it) => html("a", { href: target(it) }, keyName(name(it))) },
    { title: "Size", numeric: true, cell: (it) => [size(it.bytes), meter(it.bytes / total.bytes)] },
    {
      title: "Of that, history",
      numeric: true,
      cell: (it) => ifKnown(percent(it.historyBytes / it.bytes)),
    },
    { title: "Keys", numeric: true, cell: (it) => count(it.keys) },
    { title: "Revisions", numeric: true, cell: (it) => ifKnown(count(it.revisions)) },
  ]);
  return [
    figures([
      ["Size", size(total.bytes), `at revision ${revision}`],
      [
        "Compaction would free",
        ifKnown(size(total.historyBytes)),
        hasHistory ? `${percent(total.historyBytes / total.bytes)} of it` : noHistory,
      ],
      ["Keys", count(total.keys), browse],
      ["Revisions", ifKnown(count(total.revisions)), hasHistory ? compacted : noHistory],
    ]),
    panel(
      "Map",
      treemap(tiles),
      muted(
        "Choose a prefix to look inside. ",
        hasHistory && "The fainter part of each is history.",
      ),
    ),
    panel("Largest prefixes", list),
  ];
}
