// Calls to the admin routes. Paths are relative, so the page also works behind a proxy's prefix.

const KEY = "cachecar.adminKey";

export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** @param {string} key */
export function rememberKey(key) {
  sessionStorage.setItem(KEY, key.trim());
}

export function hasKey() {
  return sessionStorage.getItem(KEY) !== null;
}

/**
 * The shapes of the answers are in `openapi.json`.
 * @param {string} path
 * @param {Record<string, string>} parameters
 */
export async function get(path, parameters = {}) {
  // A header is bytes, and `fetch` takes one character for each.
  const key = String.fromCharCode(...new TextEncoder().encode(sessionStorage.getItem(KEY) ?? ""));
  const response = await fetch(`${path}?${new URLSearchParams(parameters)}`, {
    headers: key ? { authorization: `Bearer ${key}` } : {},
    signal: AbortSignal.timeout(30_000),
  });
  if (response.ok) return response.json();
  const body = await response.json().catch(() => null);
  throw new Refusal(response.status, body?.error?.message ?? `${path} answered ${response.status}`);
}
