// The two charts over time.

import { compact, count, h, mark, money, note, percent, share, show, wholePercent } from "./view.js";

const MINUTE = 60_000;
const DAY = 1440 * MINUTE;
const STEPS = [1, 2, 5, 10, 15, 30, 60, 1440, 7 * 1440].map((minutes) => minutes * MINUTE);
const MOST_COLUMNS = 90;

/**
 * @typedef {import("./usage.js").Amounts & {date: string}} Point
 * @typedef {{label: string, points: Point[]}} Column
 * @typedef {{name: string, color: string, value: (points: Point[]) => number}} Part
 */

/** @type {(field: (point: Point) => number | null) => Part["value"]} */
const sum = (field) => (points) => points.reduce((total, point) => total + (field(point) ?? 0), 0);

const requests = sum((point) => point.requests);
const exact = sum((point) => point.exact_hits);
const semantic = sum((point) => point.semantic_hits);
const saved = sum((point) => point.saved_cost);
const cost = sum((point) => point.total_cost);
const savedTokens = sum((point) => point.saved_tokens);
const tokens = sum((point) => point.total_tokens);

/**
 * @param {Point[]} series In order of time, with hits.
 * @param {number} resolution The length of a point, in milliseconds.
 */
export function showCharts(series, resolution) {
  if (series.length === 0) {
    for (const id of ["ratio", "savings"]) show(id, note("No requests in this period."));
    return;
  }
  const all = columns(series, resolution);
  /** @type {Part[]} */
  const hits = [
    { name: "Exact", color: "exact", value: (it) => share(exact(it), requests(it)) },
    { name: "Semantic", color: "semantic", value: (it) => share(semantic(it), requests(it)) },
  ];
  show("ratio", ...chart(all, hits, percent, wholePercent, 1));

  const isPriced = cost(series) > 0;
  const [kept, whole, unit] = isPriced ? [saved, cost, ""] : [savedTokens, tokens, " tokens"];
  /** @type {Part[]} */
  const amounts = [
    { name: `Saved${unit}`, color: "exact", value: kept },
    { name: `Spent${unit}`, color: "spent", value: (it) => Math.max(0, whole(it) - kept(it)) },
  ];
  const top = roundUp(Math.max(...all.map((column) => whole(column.points))));
  show("savings", ...chart(all, amounts, isPriced ? money : count, compact, top));
}

/**
 * Columns of equal length from the first request until now, quiet ones included.
 * @param {Point[]} series
 * @param {number} resolution
 * @returns {Column[]}
 */
function columns(series, resolution) {
  const starts = series.map((point) => Date.parse(point.date));
  const last = Math.max(Date.now(), ...starts);
  const first = Math.min(last - (resolution < DAY ? 29 : 6) * resolution, ...starts);
  const step = STEPS.find((it) => it >= resolution && (last - first) / it < MOST_COLUMNS) ?? 30 * DAY;
  const origin = first - (first % Math.min(step, DAY));
  const all = Array.from({ length: Math.floor((last - origin) / step) + 1 }, (_, index) => {
    const start = new Date(origin + index * step).toISOString();
    const label = step < DAY ? start.slice(5, 16).replace("T", " ") : start.slice(0, 10);
    return { label, points: /** @type {Point[]} */ ([]) };
  });
  for (const point of series) all[Math.floor((Date.parse(point.date) - origin) / step)]?.points.push(point);
  return all;
}

/**
 * Stacked columns.
 * @param {Column[]} all
 * @param {Part[]} parts
 * @param {(value: number) => string} format
 * @param {(value: number) => string} formatScale
 * @param {number} top
 */
function chart(all, parts, format, formatScale, top) {
  const drawn = all.map(({ label, points }, index) => {
    const lines = parts.map((it) => h("p", mark(1, it.color), `${it.name} ${format(it.value(points))}`));
    const tip = h("div.tip", h("b", label), ...lines, note(`${count(requests(points))} requests`));
    tip.classList.toggle("late", index >= all.length / 2);
    return h("div.column", ...parts.map((it) => mark(share(it.value(points), top), it.color)), tip);
  });
  const scale = [1, 0.5, 0].map((level) => h("span", formatScale(top * level)));
  const ticks = [0, Math.floor(all.length / 2), -1].map((index) => h("span", all.at(index)?.label ?? ""));
  return [
    h("div.legend.note", ...parts.map((it) => h("span", mark(1, it.color), it.name))),
    h("div.chart", h("div.scale.note", ...scale), h("div.plot", ...drawn), h("div.axis.note", ...ticks)),
  ];
}

/** @param {number} value */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value || 1));
  return power * ([1, 1.2, 1.6, 2, 3, 4, 6, 8].find((it) => it * power >= value) ?? 10);
}
