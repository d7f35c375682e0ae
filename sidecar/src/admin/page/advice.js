// What is costing hits in this pod, and what to change.

import { get } from "./api.js";
import { count, h, money, note, show, time } from "./view.js";

/**
 * @typedef {{finding: string, change: string, spec: string | null, misses: number,
 *   saving: number | null}} Advice
 * @typedef {{since: string, misses: number, currency: string | null, advice: Advice[]}} Findings
 */

/** Fetches it, and returns a function that draws it. */
export async function loadAdvice() {
  /** @type {Findings} */
  const { since, misses, currency, advice } = await get("cache/advice");
  const drawn = advice.map((it) =>
    h(
      "div.advice",
      h(
        "div",
        h("p", h("strong", ...withCode(it.finding))),
        h("p", ...withCode(it.change), " ", it.spec ? h("code.chip", it.spec) : ""),
      ),
      h("div.number", h("p", h("strong", money(it.saving, currency))), note(`${count(it.misses)} misses`)),
    ),
  );
  const basis = `this pod's ${count(misses)} misses since ${time(since)}, whatever the filters`;
  const summary =
    drawn.length > 0 ? `Savings are estimated from ${basis}.` : `Nothing stands out in ${basis}.`;
  const pods = withCode(" `cachecar advise --peer URL` shows whether pods repeat each other's misses.");
  return () => show("advice", ...drawn, h("p.note", summary, ...pods));
}

/** @param {string} text With names between backticks. */
function withCode(text) {
  return text.split("`").map((piece, at) => (at % 2 === 1 ? h("code", piece) : piece));
}
