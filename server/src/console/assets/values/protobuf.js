// Kubernetes' stored objects: "k8s\0", then protobuf. Without the schema, fields show as numbers.

import { asText } from "./text.js";

const MAGIC = [0x6b, 0x38, 0x73, 0];
const DEEPEST = 24;
const [VARINT, FIXED_64, DELIMITED, FIXED_32] = [0, 1, 2, 5];

/**
 * Null if it is not such an object.
 * @param {Uint8Array} value
 */
export function protobufLines(value) {
  const isMarked = MAGIC.every((byte, place) => value[place] === byte);
  const fields = isMarked ? readFields(value.subarray(MAGIC.length)) : null;
  /** @type {string[]} */
  const lines = [];
  if (fields) writeFields(fields, 0, lines);
  return fields && lines;
}

/** @typedef {{ number: bigint, content: string | Uint8Array }} Field */

/**
 * Null unless the bytes are exactly one message.
 * @param {Uint8Array} bytes
 */
function readFields(bytes) {
  let place = 0;
  const varint = () => {
    let number = 0n;
    for (let shift = 0n; shift < 70n && place < bytes.length; shift += 7n) {
      number |= BigInt(bytes[place] & 127) << shift;
      if (bytes[place++] < 128) return number;
    }
    return null;
  };
  const take = (/** @type {number} */ length) =>
    place + length <= bytes.length ? bytes.subarray(place, (place += length)) : null;
  const readContent = (/** @type {number} */ type) => {
    if (type === FIXED_64 || type === FIXED_32) {
      const fixed = take(type === FIXED_64 ? 8 : 4);
      return fixed && hex(fixed);
    }
    const number = type === VARINT || type === DELIMITED ? varint() : null;
    if (number === null) return null;
    return type === VARINT ? String(BigInt.asIntN(64, number)) : take(Number(number));
  };

  /** @type {Field[]} */
  const fields = [];
  while (place < bytes.length) {
    const tag = varint();
    const content = tag !== null && tag >= 8n ? readContent(Number(tag & 7n)) : null;
    if (tag === null || content === null) return null;
    fields.push({ number: tag >> 3n, content });
  }
  return fields;
}

/**
 * @param {Field[]} fields
 * @param {number} depth
 * @param {string[]} lines
 */
function writeFields(fields, depth, lines) {
  const indent = "  ".repeat(depth);
  for (const { number, content } of fields) {
    if (typeof content === "string") {
      lines.push(`${indent}${number}: ${content}`);
      continue;
    }
    const text = asText(content);
    // Short words often parse as messages too. Field 1 of a real one begins with a newline.
    const isWords = text !== null && !text.startsWith("\n");
    const inner = !isWords && depth < DEEPEST && readFields(content);
    if (inner) {
      lines.push(`${indent}${number} {`);
      writeFields(inner, depth + 1, lines);
      lines.push(`${indent}}`);
    } else {
      lines.push(`${indent}${number}: ${text === null ? hex(content) : JSON.stringify(text)}`);
    }
  }
}

/** @param {Uint8Array} bytes */
const hex = (bytes) => `0x${Array.from(bytes, (it) => it.toString(16).padStart(2, "0")).join("")}`;
