// Keeps the page fresh, and asks for the admin key when the sidecar wants it.

import { loadAdvice } from "./advice.js";
import { hasKey, Refusal, rememberKey } from "./api.js";
import { loadStatus } from "./status.js";
import { loadUsage } from "./usage.js";
import { byId, h, show } from "./view.js";

const REFRESH_EVERY = 10_000;

const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const filters = /** @type {HTMLFormElement} */ (byId("filters"));
const unlock = /** @type {HTMLFormElement} */ (byId("unlock"));
const fields = [...filters.querySelectorAll("input"), ...filters.querySelectorAll("select")];

let applied = new URLSearchParams();
let latest = 0;
let timer = 0;

async function refresh() {
  const turn = ++latest;
  clearTimeout(timer);
  // Status is drawn first, because it matters most when the usage store is the part that hangs.
  /** @type {string[]} */
  let problems = [];
  try {
    const [drawStatus, drawAdvice] = await Promise.all([loadStatus(), loadAdvice()]);
    if (turn !== latest) return;
    problems = drawStatus();
    drawAdvice();
    open();
    const drawUsage = await loadUsage(Object.fromEntries(applied));
    if (turn !== latest) return;
    drawUsage();
    main.classList.remove("without-usage");
  } catch (error) {
    if (turn !== latest) return;
    if (error instanceof Refusal && error.status === 401) return askForKey();
    problems.push(error instanceof Refusal ? error.message : `The sidecar does not answer: ${error}`);
    // Figures for another filter or an earlier time would pass for current ones.
    main.classList.add("without-usage");
    open();
  }
  show("alerts", ...problems.map((text) => h("p.bad", text)));
  timer = setTimeout(() => document.hidden || refresh(), REFRESH_EVERY);
}

function open() {
  main.hidden = false;
  unlock.hidden = true;
}

function askForKey() {
  main.hidden = true;
  unlock.hidden = false;
  show("refusal", hasKey() ? "The sidecar refused that key." : "");
  unlock.querySelector("input")?.focus();
}

function chosen() {
  return new URLSearchParams(fields.filter(({ value }) => value).map(({ name, value }) => [name, value]));
}

/** The filters live in the address, so that a view can be shared and the back button works. */
function applyFilters() {
  applied = chosen();
  if (`?${applied}` !== location.search) history.pushState(null, "", `?${applied}`);
  refresh();
}

function followAddress() {
  const given = new URLSearchParams(location.search);
  filters.reset();
  for (const field of fields) field.value = given.get(field.name) ?? field.value;
  applied = chosen();
  refresh();
}

filters.addEventListener("change", applyFilters);
filters.addEventListener("search", applyFilters);
filters.addEventListener("submit", (event) => event.preventDefault());
unlock.addEventListener("submit", (event) => {
  event.preventDefault();
  rememberKey(String(new FormData(unlock).get("key")));
  unlock.reset();
  refresh();
});
main.addEventListener("click", ({ target }) => {
  if (!(target instanceof HTMLButtonElement)) return;
  for (const field of fields) if (field.name === target.name) field.value = target.value;
  applyFilters();
});
document.addEventListener("visibilitychange", () => document.hidden || refresh());
addEventListener("popstate", followAddress);
followAddress();
