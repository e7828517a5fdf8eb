// Rectangles whose areas are in proportion to sizes.

import { fill, html, keepingFocus, svg } from "../dom.js";

/**
 * @typedef {object} Tile
 * @property {string} name
 * @property {string} detail
 * @property {number} size
 * @property {number} faded The part of it that is drawn fainter, from 0 to 1.
 * @property {string} [href]
 */
/** @typedef {{ x: number, y: number, width: number, height: number }} Box */

const COLOURS = 6;
const GAP = 3;
const LETTER_WIDTH = 7.9;

/** @param {Tile[]} tiles */
export function treemap(tiles) {
  const sorted = tiles.filter((it) => it.size > 0).sort((a, b) => b.size - a.size);
  const sizes = sorted.map((it) => it.size);
  const drawing = svg("svg", { role: "group", "aria-label": "Map of space by prefix" });
  const frame = html("div", { class: "treemap" }, drawing);
  new ResizeObserver(([{ contentRect }]) => {
    const { width, height } = contentRect;
    if (width === 0) return;
    const boxes = squarify(sizes, { x: 0, y: 0, width: width + GAP, height: height + GAP });
    const drawn = boxes.map((box, place) => drawTile(sorted[place], box, place));
    keepingFocus(drawing, () => fill(drawing, drawn));
  }).observe(frame);
  return frame;
}

/**
 * @param {Tile} tile
 * @param {Box} box
 * @param {number} place
 */
function drawTile({ name, detail, faded, href }, box, place) {
  const [width, height] = [box.width - GAP, box.height - GAP];
  if (!(width >= 1 && height >= 1)) return null;
  const room = Math.floor((width - 16) / LETTER_WIDTH);
  // Neighbours begin alike, so a name that does not fit keeps its last part.
  const part = name.length <= room ? name : name.slice(name.lastIndexOf("/", name.length - 2) + 1);
  const label = part.length <= room ? part : `${[...part].slice(0, room - 1).join("")}…`;
  const caption = detail.length <= room * 1.2 ? detail : detail.split(", ")[0];
  const solid = height * (1 - faded);
  return svg(
    href ? "a" : "g",
    {
      href,
      class: `tile ${href ? `colour-${place % COLOURS}` : "rest"}`,
      transform: `translate(${box.x} ${box.y})`,
    },
    svg("title", {}, `${name}: ${detail}`),
    svg("rect", { class: "live", width, height: solid, rx: 3 }),
    svg("rect", { class: "whole", width, height, rx: 3 }),
    room > 3 && height > 26 && svg("text", { x: 8, y: 19, class: "name" }, label),
    room > 6 && height > 44 && svg("text", { x: 8, y: 37 }, caption),
  );
}

/**
 * Lays rows along the shorter side. A row grows for as long as that makes its boxes squarer.
 * @param {number[]} sizes Largest first.
 * @param {Box} free
 */
function squarify(sizes, { x, y, width, height }) {
  const sum = (/** @type {number[]} */ numbers) => numbers.reduce((a, b) => a + b, 0);
  const scale = (width * height) / sum(sizes);
  const areas = sizes.map((it) => it * scale);
  /** @type {Box[]} */
  const boxes = [];
  while (areas.length > 0) {
    const side = Math.min(width, height);
    const worstShape = (/** @type {number} */ length) => {
      const square = (sum(areas.slice(0, length)) / side) ** 2;
      return Math.max(areas[0] / square, square / areas[length - 1]);
    };
    let length = 1;
    while (length < areas.length && worstShape(length + 1) <= worstShape(length)) length++;
    const row = areas.splice(0, length);
    const depth = sum(row) / side;
    const isColumn = width >= height;
    let offset = 0;
    for (const area of row) {
      const along = area / depth;
      if (isColumn) boxes.push({ x, y: y + offset, width: depth, height: along });
      else boxes.push({ x: x + offset, y, width: along, height: depth });
      offset += along;
    }
    if (isColumn) [x, width] = [x + depth, width - depth];
    else [y, height] = [y + depth, height - depth];
  }
  return boxes;
}
