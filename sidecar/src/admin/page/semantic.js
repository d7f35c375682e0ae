// What the semantic tier has done in this pod, or in shadow mode would have.

import { byId, count, h, money, note, percent, show } from "./view.js";

/**
 * @typedef {object} Score
 * @property {string} mode
 * @property {number | null} errorBudget
 * @property {boolean} hasJudge
 * @property {number} lookups
 * @property {number} hits
 * @property {number | null} hitRate
 * @property {number} audits
 * @property {number | null} errorRate
 * @property {number | null} errorBound
 * @property {number} spent
 * @property {number | null} netSaving
 */

/** @param {Score | null} score Null if the tier is off. */
export function showSemantic(score) {
  byId("semantic").hidden = score === null;
  if (score === null) return;
  /** @type {(title: string, figure: string, detail: string) => Node} */
  const figure = (title, figure, detail) => h("div", note(title), h("strong", figure), note(detail));
  const isShadow = score.mode === "shadow";
  show(
    "semantic",
    h(
      "h2",
      isShadow ? "What the semantic tier would have served in this pod" : "The semantic tier in this pod",
    ),
    h(
      "div.figures",
      figure("Hit rate", rate(score.hitRate), `${count(score.hits)} of ${count(score.lookups)} lookups`),
      figure("Audited error rate", rate(score.errorRate), audits(score)),
      figure("Net saving", signed(score.netSaving), `After ${money(score.spent)} for its own calls`),
    ),
    score.audits > 0 && !score.hasJudge
      ? note("With no judge, an answer in other words counts as wrong.")
      : "",
  );
}

/** @param {number | null} share */
const rate = (share) => (share === null ? "–" : percent(share));

/** @param {number | null} amount */
const signed = (amount) => (amount !== null && amount < 0 ? `−${money(-amount)}` : money(amount));

/** @param {Score} score */
function audits({ mode, errorBudget, audits, errorBound }) {
  const budget = errorBudget === null ? "" : `; the budget is ${percent(errorBudget)}`;
  if (errorBound !== null) return `At most ${percent(errorBound)}, from ${count(audits)} checked${budget}`;
  return errorBudget === null && mode !== "shadow" ? "Audits need an error budget" : `No audit yet${budget}`;
}
