// The pieces that views are made of.
import {h} from "./dom.js";
import {moment} from "./format.js";

/** @param {Child} title @param {Child} aside Beside the title. @param {Child[]} children */
export function card(title, aside, ...children) {
  return h("section.card", {"data-key": typeof title === "string" && title},
    h("header", {}, h("h2", {}, title), aside && h("div.aside", {}, aside)), children);
}

/** @param {string} title @param {Child} [advice] */
export function empty(title, advice) {
  return h("div.empty", {}, h("strong", {}, title), advice && h("p", {}, advice));
}

/**
 * What `show` makes of an answer, or else that it is on its way or why it is not.
 * @template T
 * @param {Answer<T>} answer
 * @param {(data: T) => Child} show
 */
export function whenAnswered({data, error}, show) {
  if (data) {
    return show(data);
  }
  if (!error) {
    return h("div.empty.loading", {"aria-busy": "true"}, "Loading…");
  }
  return h("div.card", {}, empty(error.message,
    error.status !== 400 && error.status !== 404 && "This page keeps trying."));
}

/** @type {Record<string, [tone: string, sign: string] | undefined>} */
const BADGES = {
  running: ["busy", "▶"],
  waiting: ["warn", "◷"],
  held: ["", "■"],
  suspended: ["warn", "‖"],
  succeeded: ["good", "✓"],
  failed: ["bad", "✕"],
  cancelled: ["", "–"],
  good: ["good", "✓"],
  warn: ["warn", "!"],
  bad: ["bad", "!"],
};

/** @param {string} kind A job's state, or good, warn or bad. */
export function badge(kind, text = kind) {
  const [tone, sign] = BADGES[kind] ?? ["", "–"];
  return h(`span.badge.${tone}`, {}, h("span", {"aria-hidden": "true"}, sign), text);
}

/** @param {number} seconds */
export function time(seconds, withSeconds = false) {
  const date = new Date(1000 * seconds);
  return h("time", {datetime: date.toISOString(), title: date.toString()},
    moment(seconds, withSeconds));
}

// The API has a byte that is not UTF-8 as the character with this added to it.
const STRAY_BYTE_BASE = 0xef00;
const UNSHOWABLE = /[\p{Cc}\u2028-\u202e\u2066-\u2069\uef80-\uefff]/gu;

/** @param {string} letter */
function escaped(letter) {
  const stray = letter.charCodeAt(0) - STRAY_BYTE_BASE;
  const bytes = stray > 0 ? [stray] : [...new TextEncoder().encode(letter)];
  return bytes.map((byte) => `\\x${byte.toString(16).padStart(2, "0")}`).join("");
}

/**
 * A name of someone's choosing, which cannot reorder the text around it. A control character could
 * end the isolation, so like a stray byte it is spelled out.
 * @param {string} text
 */
export function named(text) {
  return h("bdi", {}, text.replace(UNSHOWABLE, escaped));
}

/**
 * A bar, beside which the caller gives the same figures as text.
 * @param {number} whole
 * @param {Record<string, number>} parts By their class.
 * @param {number} [mark]
 */
export function meter(whole, parts, mark) {
  const scale = Math.max(whole, mark ?? 0, Object.values(parts).reduce((a, b) => a + b, 0)) || 1;
  return h("div.meter", {"aria-hidden": "true"},
    h("div.track", {}, Object.entries(parts).map(([kind, value]) => value > 0 &&
      h(`span.${kind}`, {"data-key": kind, "style": `width: ${100 * value / scale}%`}))),
    mark !== undefined && h("span.mark", {style: `left: ${100 * mark / scale}%`}));
}

/** @param {Record<string, string | false>} labels By their class. */
export function legend(labels) {
  return h("ul.legend", {}, Object.entries(labels).map(
    ([kind, label]) => label && h("li", {}, h(`span.swatch.${kind}`), label)));
}

/**
 * @template T
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: T) => Child} cell
 * @property {string} [kind] "number", or "wide" for one that has a line to itself on a phone.
 * @property {Child} [heading] In place of the title.
 * @property {string} [sorted] The value of aria-sort.
 */

/**
 * The first column heads each row. On a phone a row becomes a block, with each title by its cell.
 * @template T
 * @param {(Column<T> | false)[]} choice
 * @param {T[]} rows
 * @param {(row: T) => string} key
 */
export function table(choice, rows, key) {
  const columns = choice.flatMap((column) => column ? [column] : []);
  return h("div.scroll", {}, h("table", {},
    h("thead", {}, h("tr", {}, columns.map(({title, heading, sorted, kind = ""}) =>
      h(`th.${kind}`, {"scope": "col", "aria-sort": sorted}, heading ?? title)))),
    h("tbody", {}, rows.map((row) => h("tr", {"data-key": key(row)},
      columns.map(({title, cell, kind = ""}, i) => i === 0 ?
        h("th", {scope: "row"}, cell(row)) :
        h(`td.${kind}`, {"data-title": title}, cell(row))))))));
}

/** @param {Record<string, Child>} values By their label. */
export function facts(values) {
  return h("dl.facts", {}, Object.entries(values).map(([label, value]) =>
    value && h("div", {"data-key": label}, h("dt", {}, label), h("dd", {}, value))));
}

/** @param {string} label @param {Child} figure @param {Child[]} children */
export function tile(label, figure, ...children) {
  return h("section.card.tile", {"data-key": label},
    h("h2", {}, label), h("p.figure", {}, figure), children);
}
