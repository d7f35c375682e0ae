// What the usage ledger knows: totals, models, user paths and the latest requests.

import { get } from "./api.js";
import { showCharts } from "./charts.js";
import { showReasons } from "./reasons.js";
import { clipped, compact, count, h, mark, money, note, percent, share, show, table, time } from "./view.js";

const ROWS = 8;
const HOUR = 3_600_000;

/**
 * @typedef {object} Amounts With `cache_mode=all`, so `total_cost` includes `saved_cost`.
 * @property {number} requests
 * @property {number} exact_hits
 * @property {number} semantic_hits
 * @property {number} total_tokens
 * @property {number} saved_tokens
 * @property {number | null} total_cost
 * @property {number | null} saved_cost
 * @property {number | null} prompt_cache_saved_cost
 *
 * @typedef {Omit<Amounts, "requests"> & {scope: string, currency: string | null,
 *   total_requests: number, unpriced_requests: number, estimated_requests: number,
 *   shed_requests: number, folded_requests: number, own_calls: number, own_call_cost: number | null,
 *   cached_input_tokens: number, cache_write_input_tokens: number}} Summary
 *
 * @typedef {{timestamp: string, outcome: string, reason: string, not_stored: string | null,
 *   status: number, model: string, user_path: string, session_id: string | null,
 *   total_tokens: number, total_cost: number | null, duration_ms: number,
 *   cache_key: string | null, estimated: boolean}} Entry
 */

/**
 * Fetches it all, and returns a function that draws it.
 * @param {Record<string, string>} filters
 */
export async function loadUsage(filters) {
  const all = { ...filters, cache_mode: "all" };
  const few = { ...all, limit: String(ROWS) };
  const [summary, billed, series, reasons, models, paths, log] = await Promise.all([
    get("usage/summary", all),
    get("usage/summary", filters),
    loadSeries(all),
    get("cache/reasons", all),
    get("usage/models", few),
    get("usage/user-paths", few),
    get("usage/log", few),
  ]);
  return () => {
    showTiles(summary, billed);
    showCharts(series.points, series.resolution);
    showReasons(reasons);
    showGroups("models", models, "Model", "model");
    showGroups("paths", paths, "Path", "user_path");
    showLog(log.entries, summary);
  };
}

/**
 * By day, unless all the traffic is so recent that days would show one or two columns.
 * @param {Record<string, string>} filters
 */
async function loadSeries(filters) {
  const daily = await get("usage/daily", filters);
  const age = Date.now() - Date.parse(daily[0]?.date);
  if (filters.user_path || !(age < 48 * HOUR)) return { points: daily, resolution: 24 * HOUR };
  const [interval, resolution] = age < 24 * HOUR ? ["minutely", HOUR / 60] : ["hourly", HOUR];
  return { points: await get("usage/daily", { ...filters, interval }), resolution };
}

/** @param {Omit<Amounts, "requests">} amounts */
const spent = ({ total_cost, saved_cost }) =>
  total_cost === null ? null : Math.max(0, total_cost - (saved_cost ?? 0));

/**
 * @param {Summary} summary
 * @param {Summary} billed The same without hits.
 */
function showTiles(summary, billed) {
  const { total_requests, exact_hits, semantic_hits, saved_tokens, unpriced_requests } = summary;
  /** @param {number | null} amount */
  const sum = (amount) => money(amount, summary.currency);
  /** @type {(title: string, figure: string, detail: string) => Node} */
  const tile = (title, figure, detail) => h("div.card", h("h2", title), h("strong", figure), note(detail));
  const savedShare = share(summary.saved_cost ?? 0, summary.total_cost ?? 0);
  const spend = [
    `${compact(billed.total_tokens)} tokens`,
    billed.own_calls > 0 && `${sum(billed.own_call_cost)} for ${count(billed.own_calls)} own calls`,
    billed.estimated_requests > 0 && `${count(billed.estimated_requests)} calls estimated`,
    unpriced_requests > 0 && `${count(unpriced_requests)} calls unpriced`,
  ];
  show(
    "tiles",
    tile(
      "Hit ratio",
      percent(share(exact_hits + semantic_hits, total_requests)),
      `${count(exact_hits)} exact and ${count(semantic_hits)} semantic hits`,
    ),
    tile(
      "Saved by hits",
      sum(summary.saved_cost),
      `${compact(saved_tokens)} tokens${savedShare > 0 ? `, ${percent(savedShare)} off the bill` : ""}`,
    ),
    tile(
      "Saved by prompt caching",
      sum(billed.prompt_cache_saved_cost),
      `Net; ${compact(billed.cached_input_tokens)} tokens read, ${compact(billed.cache_write_input_tokens)} written`,
    ),
    tile("Provider spend", sum(spent(summary)), spend.filter(Boolean).join("; ")),
    tile(
      "Requests",
      count(total_requests),
      summary.scope === "pod" ? "This pod only (SQLite)" : "Every pod of this config (PostgreSQL)",
    ),
  );
}

/**
 * @param {string} id
 * @param {(Amounts & {model?: string, user_path?: string, provider_name?: string})[]} rows
 * @param {string} heading
 * @param {"model" | "user_path"} filter
 */
function showGroups(id, rows, heading, filter) {
  /** @param {(typeof rows)[number]} row */
  const name = (row) => {
    const value = row[filter];
    if (!value) return h("span.note", "not routed");
    const button = Object.assign(clipped(value, "button"), { name: filter, value });
    return h("span", button, h("span.note", ` ${row.provider_name ?? ""}`));
  };
  /** @param {Amounts} row */
  const ratio = (row) => {
    if (row.requests === 0) return h("span.note", "own calls");
    const hits = share(row.exact_hits + row.semantic_hits, row.requests);
    return h("span", percent(hits), h("span.meter.good", mark(hits)));
  };
  const drawn = table(
    rows,
    {
      [heading]: name,
      "#Requests": (row) => count(row.requests),
      "#Hit ratio": ratio,
      "#Saved": (row) => (row.total_tokens > 0 ? money(row.saved_cost) : ""),
      "#Prompt cache": (row) => (row.prompt_cache_saved_cost ? money(row.prompt_cache_saved_cost) : ""),
      "#Spent": (row) => (row.total_tokens > 0 ? money(spent(row)) : ""),
    },
    "No requests in this period.",
  );
  show(id, drawn, rows.length === ROWS ? note(`The ${ROWS} busiest.`) : "");
}

/** @param {Entry} entry */
function cost({ outcome, total_tokens, total_cost }) {
  if (total_tokens === 0) return "";
  const isSaved = outcome.endsWith("_hit") && total_cost !== null;
  return isSaved ? h("span.good", `saved ${money(total_cost)}`) : money(total_cost);
}

/**
 * @param {Entry[]} entries
 * @param {Summary} summary
 */
function showLog(entries, { shed_requests, folded_requests }) {
  const drawn = table(
    entries,
    {
      Time: (it) => time(it.timestamp),
      Outcome: (it) => h(`span.chip.${it.outcome}`, it.outcome.replace("_", " ")),
      Reason: (it) => h("code", it.not_stored ? `${it.reason}, not stored: ${it.not_stored}` : it.reason),
      Status: (it) => h(it.status < 400 ? "span" : "span.bad", String(it.status)),
      Model: (it) => clipped(it.model),
      Path: (it) => clipped(it.user_path),
      Session: (it) => clipped(it.session_id ?? ""),
      "#Tokens": (it) => `${it.estimated ? "about " : ""}${count(it.total_tokens)}`,
      "#Cost": cost,
      "#Took": (it) => `${compact(it.duration_ms)} ms`,
    },
    "The log has no entries in this period.",
  );
  const notes = [
    shed_requests > 0 && `${count(shed_requests)} requests are in the totals but were shed from the log.`,
    folded_requests > 0 && `${count(folded_requests)} requests count under a shorter path or “(other)”.`,
  ];
  show("log", drawn, ...notes.filter((text) => text !== false).map(note));
}
