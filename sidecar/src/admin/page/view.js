// Elements and figures. Text only ever becomes a text node, so callers' text stays text.

/** @typedef {Node | string} Child */

/**
 * @param {string} shape A tag and its classes, such as `span.chip.good`.
 * @param {...Child} children
 */
export function h(shape, ...children) {
  const [tag = "div", ...classes] = shape.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  element.append(...children);
  return element;
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * Leaves what has not changed alone, so that a refresh keeps the focus and the selection.
 * @param {string} id
 * @param {...Child} children
 */
export function show(id, ...children) {
  const old = byId(id);
  const fresh = /** @type {HTMLElement} */ (old.cloneNode());
  fresh.append(...children);
  if (!fresh.isEqualNode(old)) old.replaceChildren(...fresh.childNodes);
}

/** @param {string} text */
export const note = (text) => h("p.note", text);

/**
 * Text of any length in a narrow place.
 * @param {string} text
 */
export function clipped(text, tag = "bdi") {
  return Object.assign(h(`${tag}.clipped`, text), { title: text });
}

/**
 * A mark whose size is a share of its parent's.
 * @param {number} share
 */
export function mark(share, color = "") {
  const element = h("i");
  element.style.setProperty("--share", `${share * 100}%`);
  if (color) element.style.setProperty("--color", `var(--${color})`);
  return element;
}

/**
 * @template Row
 * @param {Row[]} rows
 * @param {Record<string, (row: Row) => Child>} columns By heading. `#` before one marks figures.
 * @param {string} ifEmpty
 */
export function table(rows, columns, ifEmpty) {
  if (rows.length === 0) return note(ifEmpty);
  /** @type {(tag: string, content: (heading: string, cell: (row: Row) => Child) => Child) => Node} */
  const line = (tag, content) =>
    h(
      "tr",
      ...Object.entries(columns).map(([heading, cell]) =>
        h(heading.startsWith("#") ? `${tag}.number` : tag, content(heading.replace("#", ""), cell)),
      ),
    );
  const head = line("th", (heading) => heading);
  return h("table", h("thead", head), h("tbody", ...rows.map((row) => line("td", (_, cell) => cell(row)))));
}

/** @param {Intl.NumberFormatOptions} options */
const format = (options) => new Intl.NumberFormat("en", options).format;

export const count = format({});
export const compact = format({ notation: "compact", maximumSignificantDigits: 3 });
export const percent = format({ style: "percent", minimumFractionDigits: 1 });
export const wholePercent = format({ style: "percent" });
const CENTS = { minimumFractionDigits: 2, maximumFractionDigits: 2 };
const SMALL = { maximumSignificantDigits: 2 };

/**
 * @param {number | null} amount Null for a model with no price.
 * @param {string | null} [currency]
 */
export function money(amount, currency) {
  if (amount === null) return "no price";
  const digits = amount !== 0 && Math.abs(amount) < 0.1 ? SMALL : CENTS;
  return format(currency ? { ...digits, style: "currency", currency } : digits)(amount);
}

/** @type {(part: number, whole: number) => number} */
export const share = (part, whole) => (whole > 0 ? part / whole : 0);

/** @param {string} timestamp In RFC 3339 and UTC. */
export const time = (timestamp) => timestamp.slice(0, 19).replace("T", " ");
