// Numbers, sizes and times, as people read them.

const whole = new Intl.NumberFormat("en");
const short = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} number */
export const count = (number) => whole.format(number);

/** @param {number} number */
export function rate(number) {
  if (number > 0 && number < 0.01) return "<0.01";
  return number < 1
    ? short.format(Number(number.toFixed(2)))
    : (number < 10_000 ? short : compact).format(number);
}

/**
 * @param {number} number
 * @param {string} noun
 */
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @param {number} fraction */
export const percent = (fraction) =>
  fraction > 0 && fraction < 0.01 ? "<1%" : `${Math.round(fraction * 100)}%`;

/**
 * In powers of ten, like the other commands.
 * @param {number} bytes
 */
export function size(bytes) {
  const units = ["B", "kB", "MB", "GB", "TB"];
  let unit = 0;
  for (; bytes >= 999.5 && unit < units.length - 1; unit++) bytes /= 1000;
  return `${short.format(bytes)} ${units[unit]}`;
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds === 0) return "0 s";
  if (seconds < 1) return `${short.format(seconds * 1000)} ms`;
  if (seconds < 10) return `${short.format(seconds)} s`;
  if (seconds < 120) return `${Math.round(seconds)} s`;
  if (seconds < 2 * 3600) return `${Math.round(seconds / 60)} min`;
  if (seconds < 2 * 86_400) return `${Math.round(seconds / 3600)} h`;
  return `${count(Math.round(seconds / 86_400))} days`;
}

/** @param {number} number */
const two = (number) => String(number).padStart(2, "0");

/** @param {Date} time */
export const minute = (time) => `${two(time.getHours())}:${two(time.getMinutes())}`;

/** @param {Date} time */
export const clock = (time) => `${minute(time)}:${two(time.getSeconds())}`;

/** @param {Date} time */
export const dateAndTime = (time) =>
  `${time.getFullYear()}-${two(time.getMonth() + 1)}-${two(time.getDate())} ${clock(time)}`;

/**
 * The commands' messages begin in lower case and have no full stop. A first word that may be a
 * member's name or a URL is left as it is.
 * @param {string} text
 */
export const sentence = (text) =>
  text
    .replace(
      /^(?:the|this|no|only|all|every|it|an?|that|changes|cannot|gave) /,
      (it) => it[0].toUpperCase() + it.slice(1),
    )
    .replace(/[^.?]$/, "$&.");
