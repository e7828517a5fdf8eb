// Which lines differ, by Myers' algorithm, within a bounded effort.

/**
 * @typedef {object} Line
 * @property {"same" | "added" | "removed" | "skipped"} kind
 * @property {string} text
 * @property {number} [number] From 1: in the old value if it was removed, and else in the new.
 */

const CONTEXT = 3;
const MOST_EDITS = 2000;
const MOST_COMPARISONS = 10_000_000;

/**
 * If finding the fewest changes takes too long, `isRough` is set, and all that lies between the
 * first and the last change counts as replaced.
 * @param {string[]} before
 * @param {string[]} after
 */
export function diff(before, after) {
  const shorter = Math.min(before.length, after.length);
  let [head, tail] = [0, 0];
  while (head < shorter && before[head] === after[head]) head++;
  while (head + tail < shorter && before.at(-1 - tail) === after.at(-1 - tail)) tail++;
  const [old, fresh] = [before, after].map((it) => it.slice(head, it.length - tail));
  const matches = old.length > 0 && fresh.length > 0 ? findMatches(old, fresh) : [];

  /** @type {Line[]} */
  const lines = [];
  let [x, y] = [0, 0];
  const stretches = [
    { x: 0, y: 0, length: head },
    ...(matches ?? []).map((it) => ({ ...it, x: it.x + head, y: it.y + head })),
    { x: before.length - tail, y: after.length - tail, length: tail },
  ];
  for (const [place, same] of stretches.entries()) {
    while (x < same.x) lines.push({ kind: "removed", text: before[x], number: ++x });
    while (y < same.y) lines.push({ kind: "added", text: after[y], number: ++y });
    const leading = place === 0 ? 0 : CONTEXT;
    const skipped = same.length - leading - (place === stretches.length - 1 ? 0 : CONTEXT);
    for (let offset = 0; offset < same.length; offset++) {
      if (offset === leading && skipped > 1) {
        lines.push({ kind: "skipped", text: `${skipped.toLocaleString("en")} unchanged lines` });
        offset += skipped - 1;
      } else {
        lines.push({ kind: "same", text: after[y + offset], number: y + offset + 1 });
      }
    }
    [x, y] = [x + same.length, y + same.length];
  }
  return { lines, isRough: matches === null, isSame: old.length + fresh.length === 0 };
}

/**
 * The stretches that the two share, in order. Null if the effort runs out.
 * @param {string[]} a
 * @param {string[]} b
 */
function findMatches(a, b) {
  // After d edits, of which i were removals, a path has come as far as reach[d][i] in `a`.
  /** @type {Int32Array[]} */
  const reach = [];
  const isRemoval = (/** @type {number} */ d, /** @type {number} */ i) =>
    i === d || (i > 0 && reach[d - 1][i - 1] >= reach[d - 1][i]);
  const start = (/** @type {number} */ d, /** @type {number} */ i) =>
    d === 0 ? 0 : isRemoval(d, i) ? reach[d - 1][i - 1] + 1 : reach[d - 1][i];

  const traceBack = (/** @type {number} */ d, /** @type {number} */ i) => {
    const matches = [];
    for (; d >= 0; d--) {
      const x = start(d, i);
      if (reach[d][i] > x) matches.push({ x, y: x + d - 2 * i, length: reach[d][i] - x });
      if (isRemoval(d, i)) i--;
    }
    return matches.reverse();
  };

  let comparisons = 0;
  for (let d = 0; d <= MOST_EDITS && comparisons < MOST_COMPARISONS; d++) {
    reach.push(new Int32Array(d + 1));
    for (let i = 0; i <= d; i++) {
      let x = start(d, i);
      let y = x + d - 2 * i;
      for (; x < a.length && y < b.length && a[x] === b[y]; x++, y++) comparisons++;
      reach[d][i] = x;
      if (x >= a.length && y >= b.length) return traceBack(d, i);
    }
  }
  return null;
}
