// Small pieces that several pages use.

import { query } from "./api.js";
import { h } from "./dom.js";

/**
 * @typedef {import("./dom.js").Child} Child
 * @typedef {"good" | "warn" | "bad" | "idle"} Tone
 * @typedef {{ view: (status: any) => Child, refresh?: (status: any) => void }} Page
 *   `refresh` is called after each new status.
 */

export const DEAD_LETTERS = "system$;deadletter";
export const HISTORY = "system$;history";

/** @type {(page: string, params?: Record<string, any>) => string} */
export const address = (page, params = {}) => `#/${page}${query(params)}`;

/** @type {(text: Child, page: string, params?: Record<string, any>) => Child} */
export const link = (text, page, params) => h("a", { href: address(page, params) }, text);

/**
 * A button that is off keeps the focus, which a disabled one would lose.
 * @type {(text: string, action: () => void, props?: Record<string, any>) => Child}
 */
export const button = (text, action, { isOff, ...props } = {}) =>
  h("button", { type: "button", "aria-disabled": isOff && "true", onclick: () => void (isOff || action()), ...props }, text);

/** @type {(tone: Tone, text: string) => Child} */
export const badge = (tone, text) => h("span.badge", { class: tone }, text);

/** @type {(main: Child, note: Child) => Child} */
export const noted = (main, note) => [main, note ? h("small", null, note) : null];

/** @type {(tone: Tone, ...text: Child[]) => Child} */
export const notice = (tone, ...text) => h("p.notice", { class: tone, role: tone === "bad" ? "alert" : "status" }, text);

/** @type {(latest: import("./api.js").Latest) => Child} */
export const trouble = (latest) => latest.failure && notice("bad", latest.failure.message);

/** @type {(title: string, ...content: Child[]) => Child} */
export const card = (title, ...content) => h("section.card", { "aria-label": title }, h("h2", null, title), content);

/** @type {(title: string, note?: Child) => Child} */
export const heading = (title, note) => h("div.heading", null, h("h1", null, title), note && h("p", null, note));

/** @type {(tiles: [title: string, value: Child, note?: Child][]) => Child} */
export const tiles = (all) =>
  h("dl.tiles", null, all.map(([title, value, note]) => h("div", null, h("dt", null, title), h("dd", null, noted(value, note)))));

/**
 * Names and values. A pair with no value is left out.
 * @type {(pairs: [string, Child][]) => Child}
 */
export const facts = (pairs) =>
  h("dl.facts", null, pairs.map(([name, value]) =>
    (value || value === 0) && h("div", null, h("dt", null, name), h("dd", null, value))));

/** @type {(status: any, ability: "monitor" | "history:read" | "admin" | "resend") => boolean} */
export const may = (status, ability) => status.allowed.includes(ability);

/** @type {(what: string, permission?: string) => Child} */
export const hidden = (what, permission = "monitor") => h("p.empty", null, `Seeing ${what} takes the permission ${permission}.`);

/** @type {(status: any) => number | undefined} */
export const deadLetters = (status) => status.queues.find((queue) => queue.name === DEAD_LETTERS)?.messages;
