// Keys arrive spelled as safe text (cli/console/spelling.rs). This sets their escapes apart.

import { html } from "../dom.js";
import { href } from "../routes.js";

const ESCAPES = /(\\#[0-9a-f]{32}$|(?:\\x[0-9a-f]{2}|\\\\){1,1000})/;
/** Beyond this many, escapes are still shown but not coloured. */
const MOST_PIECES = 500;

/** @param {string} key */
export function keyName(key) {
  const pieces = key.split(ESCAPES);
  const rest = pieces.splice(MOST_PIECES).join("");
  const shown = pieces.map((piece, place) =>
    place % 2 ? html("span", { class: "escape" }, piece.startsWith("\\#") ? "…" : piece) : piece,
  );
  return html("span", { class: "key" }, shown, rest);
}

/** @param {string} key */
export const keyLink = (key) => html("a", { href: href("key", { key }) }, keyName(key));

/**
 * Links to the directories that lead to a key or a prefix.
 * @param {string} key
 * @param {(prefix: string) => string} hrefOf
 */
export function trail(key, hrefOf) {
  if (!key) return null;
  const parts = key.slice(0, 500).match(/^\/?[^/]*\/|[^/]*\//g) ?? [];
  const links = parts.slice(0, 12).map((name, place) => {
    const prefix = parts.slice(0, place + 1).join("");
    return html("a", { href: hrefOf(prefix) }, keyName(name));
  });
  const all = html("a", { href: hrefOf("") }, "All keys");
  return html("nav", { class: "trail", "aria-label": "Prefixes" }, all, links);
}
