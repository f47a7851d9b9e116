// Asking the node, as the user whose token this tab holds.

import { redraw } from "./dom.js";

const TOKEN = "postroad.token";
const TIMEOUT_MS = 30_000;

/** A request that failed. Its `status` is 0 if the node did not answer. */
export class Failure extends Error {
  /**
   * @param {number} status
   * @param {string} message
   * @param {string} [node] Where a command that makes a token must be sent.
   */
  constructor(status, message, node) {
    super(status === 403 ? `Not allowed: ${message}` : message);
    this.status = status;
    this.node = node;
  }
}

/** @returns {boolean} */
export function hasToken() {
  return sessionStorage.getItem(TOKEN) !== null;
}

/** @param {string | null} token */
export function setToken(token) {
  if (token === null) sessionStorage.removeItem(TOKEN);
  else sessionStorage.setItem(TOKEN, token);
}

/**
 * @param {Record<string, any>} params Those that are null or undefined are left out.
 * @returns {string} With its `?`, or empty.
 */
export function query(params) {
  const text = String(new URLSearchParams(Object.entries(params).filter(([, value]) => value != null)));
  return text && `?${text}`;
}

/**
 * @param {"GET" | "POST"} method
 * @param {string} path Under `/v1/`.
 * @param {Record<string, any>} [params]
 * @param {AbortSignal} [until] Ends a query that may take long, in place of the usual limit of time.
 * @returns {Promise<any>} The answer's JSON, if it has any. It rejects with a `Failure`.
 */
export async function ask(method, path, params = {}, until = undefined) {
  const headers = hasToken() ? { authorization: `Bearer ${sessionStorage.getItem(TOKEN)}` } : {};
  // A long move must not be cut short.
  const signal = until ?? (method === "GET" ? AbortSignal.timeout(TIMEOUT_MS) : null);
  let response, text;
  try {
    response = await fetch(`v1/${path}${query(params)}`, { method, headers, signal });
    text = await response.text();
  } catch {
    throw new Failure(0, `The node did not answer${method === "GET" ? "" : ", so the outcome is unknown"}.`);
  }
  let body;
  try {
    body = text ? JSON.parse(text) : null;
  } catch {
    throw new Failure(response.status, `Something other than the node answered, with ${response.status}.`);
  }
  if (!response.ok) throw new Failure(response.status, body?.message ?? `The answer was ${response.status}.`, body?.node);
  return body;
}

/** The latest answer to a query that may be made again. An answer that was overtaken is dropped. */
export class Latest {
  /** @type {any} */
  value = null;
  /** @type {Failure | null} */
  failure = null;
  isLoading = false;
  #turn = 0;
  #dueAt = 0;
  #query;
  #overtaken = new AbortController();

  /** @param {(overtaken: AbortSignal) => Promise<any>} query The query is first made when the caller has finished. */
  constructor(query) {
    this.#query = query;
    this.isLoading = true;
    queueMicrotask(() => this.load());
  }

  /** @returns {Promise<void>} */
  async load() {
    const turn = ++this.#turn;
    const start = performance.now();
    this.isLoading = true;
    redraw();
    this.#overtaken.abort();
    this.#overtaken = new AbortController();
    const [value, failure] = await this.#query(this.#overtaken.signal).then((value) => [value, null], (error) => [null, error]);
    if (turn !== this.#turn) return;
    this.value = value;
    this.failure = failure;
    this.isLoading = false;
    // A query that costs the node much is repeated seldom.
    this.#dueAt = performance.now() + Math.max(4000, 20 * Math.min(performance.now() - start, 30_000));
    redraw();
  }

  /** Asks again, if it is time to and the user may. */
  refresh() {
    if (!this.isLoading && this.failure?.status !== 403 && performance.now() > this.#dueAt) this.load();
  }
}
