// What this pod is running: its config, guardrails, stores and subscriptions.

import { get } from "./api.js";
import { showSemantic } from "./semantic.js";
import { clipped, h, note, show, table, time } from "./view.js";

const ACCOUNTS = 8;

/**
 * @typedef {{name: string, up: boolean}} Health
 * @typedef {{kind: string, name: string}} ChainName
 * @typedef {ChainName & {state: string, steps: {phase: string, name: string, type: string,
 *   mode: string}[]}} Chain
 * @typedef {{name: string | null, match: Record<string, string> | null,
 *   fingerprint: string | null, chains: ChainName[]}} Workflow
 * @typedef {{id: string, state: string, refreshedAt: string | null, error: string | null}} Account
 * @typedef {{volume: {up: boolean, error: string | null} | null, accounts: Account[]}} Subscriptions
 */

/** Fetches it all, and returns a function that draws it and gives what is wrong. */
export async function loadStatus() {
  const [status, subscriptions] = await Promise.all([get("status"), get("subscriptions")]);
  return () => {
    const name = `${status.scope.namespace}/${status.scope.name}`;
    document.title = `${name} · cachecar`;
    show("identity", h("span", name), h("code.note", `revision ${status.revision}`));
    show("version", `cachecar ${status.version}`);
    show("stores", health(status.stores));
    show("targets", health(status.targets));
    showSemantic(status.semantic);
    showGuardrails(status.guardrails);
    showSubscriptions(subscriptions);
    return status.refused ? [`The newest config was refused: ${status.refused.reason}`] : [];
  };
}

/** @param {Health[]} parts */
function health(parts) {
  const chips = parts.map(({ name, up }) =>
    h(up ? "span.chip.good" : "span.chip.bad", `${name}: ${up ? "up" : "down"}`),
  );
  return chips.length > 0 ? h("div.chips", ...chips) : note("None in use yet.");
}

/** @param {{workflows: Workflow[], chains: Chain[]}} guardrails */
function showGuardrails({ workflows, chains }) {
  const others = workflows.length > 1 ? "All other requests" : "All requests";
  const drawn = workflows.map((workflow) => {
    const applying = workflow.chains.flatMap(({ kind, name }) =>
      chains.filter((chain) => chain.kind === kind && chain.name === name),
    );
    const fingerprint = h("code.note", workflow.fingerprint?.slice(0, 12) ?? "");
    fingerprint.title = `Fingerprint ${workflow.fingerprint}`;
    const name = workflow.name === null ? others : `Workflow ${workflow.name} `;
    const match = Object.values(workflow.match ?? {}).join(", ");
    const title = h("p", h("span", name, h("code.note", match)), fingerprint);
    return h(
      "div.workflow",
      title,
      ...(applying.length > 0 ? applying.map(steps) : [h("div", note("No chain."))]),
    );
  });
  show("guardrails", ...drawn);
}

/** @param {Chain} chain */
function steps({ kind, name, state, steps }) {
  const warnings = new Map([
    ["lastGood", h("span.chip.warn", "broken or missing: its last good version runs")],
    ["unavailable", h("span.chip.bad", "unavailable: its requests are refused")],
  ]);
  return h(
    "div.chips",
    h("span.note", `${kind === "ClusterGuardrailChain" ? "Cluster chain" : "Chain"} ${name}`),
    warnings.get(state) ?? "",
    ...steps.map((step) =>
      h(
        "span.chip",
        `${step.name} `,
        h("span.note", `${step.phase} · ${step.type}`),
        step.mode === "audit" ? h("span.warn", " audit only") : "",
      ),
    ),
  );
}

/** @param {Subscriptions} subscriptions */
function showSubscriptions({ volume, accounts }) {
  const isWell = (/** @type {Account} */ account) => account.state === "ready" && !account.error;
  const troubledFirst = accounts.toSorted((a, b) => Number(isWell(a)) - Number(isWell(b)));
  const drawn = table(
    troubledFirst.slice(0, ACCOUNTS),
    {
      Account: (it) => clipped(it.id),
      State: (it) => h(isWell(it) ? "span.chip.good" : "span.chip.warn", it.state),
      Refreshed: (it) => (it.refreshedAt ? time(it.refreshedAt) : "never"),
      Problem: (it) => clipped(it.error ?? ""),
    },
    "None configured.",
  );
  const down = volume?.up === false ? h("p.bad", `The volume is down: ${volume.error}`) : "";
  const more = accounts.length - ACCOUNTS;
  show("subscriptions", down, drawn, more > 0 ? note(`And ${more} more.`) : "");
}
