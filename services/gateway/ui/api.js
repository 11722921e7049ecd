// Requests to the gateway, with the token or key that was given.

/** How long a poll may take. The first search in a while waits for the distributor to read. */
const PATIENCE = 30000;
const TOKEN = "plimsoll-token";

/** A request that failed. Without an answer its status is 0. */
export class Failure extends Error {
  /**
   * @param {number} status
   * @param {Problem} problem
   */
  constructor(status, problem) {
    super(problem.detail);
    this.status = status;
    this.problem = problem;
  }
}

/**
 * Passes on anything else, which is a bug of this page.
 * @param {unknown} error
 */
export function failure(error) {
  if (error instanceof Failure) return error;
  throw error;
}

/** @returns {never} */
export function unanswered() {
  throw new Failure(0, { detail: "the gateway does not answer" });
}

export function token() {
  return sessionStorage.getItem(TOKEN);
}

/** @param {string | null} text */
export function setToken(text) {
  if (text) sessionStorage.setItem(TOKEN, text);
  else sessionStorage.removeItem(TOKEN);
}

/**
 * The gateway may be under a proxy's prefix, so its root is found from this page's address.
 * @param {string} path
 */
export function address(path) {
  return new URL(`../${path}`, location.href).href;
}

/**
 * A template whose values each stay one segment of a path.
 * @param {TemplateStringsArray} parts
 * @param {string[]} values
 */
export function path(parts, ...values) {
  return String.raw(parts, ...values.map(encodeURIComponent));
}

/**
 * @param {string} to
 * @param {RequestInit} init
 */
export async function send(to, init = {}) {
  const headers = new Headers(init.headers);
  if (token()) headers.set("Authorization", `Bearer ${token()}`);
  const response = await fetch(address(to), { ...init, headers }).catch(unanswered);
  if (response.ok) return response;
  const detail = `the answer was ${response.status} ${response.statusText}`;
  throw new Failure(response.status, { detail, ...(await response.json().catch(() => ({}))) });
}

/**
 * @param {string} to
 * @param {string} method
 */
export async function ask(to, method = "GET") {
  const late = new AbortController();
  const timer = setTimeout(() => late.abort(), PATIENCE);
  try {
    return await (await send(to, { method, signal: late.signal })).json().catch(unanswered);
  } finally {
    clearTimeout(timer);
  }
}
