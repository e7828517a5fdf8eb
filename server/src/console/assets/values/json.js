// Indents JSON without parsing it, which would round large numbers and drop repeated names.

/** Deeper levels are not indented further, or a hostile value would grow as its length squared. */
const DEEPEST_INDENT = 32;
const INDENTS = Array.from({ length: DEEPEST_INDENT + 1 }, (_, depth) => "  ".repeat(depth));

/** @param {string} text Valid JSON. */
export function jsonLines(text) {
  /** @type {string[]} */
  const lines = [];
  let [line, depth] = ["", 0];
  const breakLine = () => {
    lines.push(line);
    line = INDENTS[Math.min(depth, DEEPEST_INDENT)];
  };
  for (const [token] of text.matchAll(/"[^"\\]*(?:\\.[^"\\]*)*"|\{\}|\[\]|[\w.+-]+|\S/g)) {
    if (token === "}" || token === "]") {
      depth--;
      breakLine();
    }
    line += token === ":" ? ": " : token;
    if (token === "{" || token === "[") depth++;
    if (token === "{" || token === "[" || token === ",") breakLine();
  }
  return [...lines, line];
}
