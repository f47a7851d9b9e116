// A queue's messages, a page at a time. Looking takes nothing from a queue.
//
// The page is read again when the status shows that the queue has changed. A message that is open stays
// in view after it has left. Buttons are off for a moment after rows have moved, so that a click which
// was meant for one message cannot land on the next.

import { ask, Latest } from "./api.js";
import { h, redraw } from "./dom.js";
import { messageItem, prepare } from "./message.js";
import { button, card, trouble } from "./parts.js";

/** @typedef {import("./dom.js").Child} Child */

export const PAGE_MESSAGES = 25;
const SETTLING_MS = 1000;

/** @type {(queue: string, rest?: string) => string} */
export const path = (queue, rest) => `queues/${encodeURIComponent(queue)}${rest ? `/${rest}` : ""}`;

export class Browser {
  #name;
  #empty;
  #cursors = [];
  /** The rows as they were last drawn, and the keys of those that are open. */
  #shown = [];
  #open = new Set();
  /** The queue's counts when the page was last asked for. */
  #counts = null;
  #settling = 0;

  /**
   * @param {string} name
   * @param {string} empty What to say when there are no messages.
   */
  constructor(name, empty) {
    this.#name = name;
    this.#empty = empty;
    this.page = new Latest(() => this.#read());
  }

  /** @returns {Promise<{ messages: any[], next: string | null, time: number }>} */
  async #read() {
    const read = (cursor, count) => ask("GET", path(this.#name, "messages"), { cursor, count });
    let { messages, cursor } = await read(this.#cursors.at(-1), PAGE_MESSAGES);
    if (!messages.length && this.#cursors.length) {
      this.#cursors = [];
      ({ messages, cursor } = await read(null, PAGE_MESSAGES));
    }
    // Large messages make a short page, so only an empty one shows the end.
    const hasMore = messages.length > 0 && (await read(cursor, 1)).messages.length > 0;
    const keyed = messages.map((message) => ({ ...prepare(message), key: `${message.id} ${message.arrived}` }));
    return { messages: keyed, next: hasMore ? cursor : null, time: Date.now() };
  }

  /** @returns {boolean} Whether the rows have been still for long enough to be aimed at. */
  get isSettled() {
    return !this.#settling;
  }

  /** Starts that time again, since something has moved the rows. */
  unsettle() {
    clearTimeout(this.#settling);
    this.#settling = setTimeout(() => {
      this.#settling = 0;
      redraw();
    }, SETTLING_MS);
  }

  /** @param {any} queue As the latest status has it, if it does. */
  follow(queue) {
    const counts = queue && `${queue.messages} ${queue.leased} ${queue.ledger.accepted}`;
    if (!queue || this.page.isLoading) return;
    if (this.page.failure) this.page.refresh();
    else if (counts !== this.#counts) this.page.load();
    this.#counts = counts;
  }

  /**
   * No more rows than the queue holds, and then any that are open.
   * @param {number} most
   * @returns {any[]}
   */
  #rows(most) {
    const all = this.page.value?.messages ?? [];
    const rows = all.slice(Math.max(0, all.length - most));
    const keys = new Set(rows.map((row) => row.key));
    for (const [at, row] of this.#shown.entries()) {
      if (this.#open.has(row.key) && !keys.has(row.key)) rows.splice(at, 0, { ...row, hasLeft: true });
    }
    if (this.#shown.some((shown, at) => rows[at] && rows[at].key !== shown.key)) this.unsettle();
    return (this.#shown = rows);
  }

  /**
   * @param {any} queue As the status has it.
   * @param {(message: any) => Child} [action]
   * @param {Child} [tools]
   * @returns {Child}
   */
  view(queue, action, tools) {
    const { page } = this;
    const rows = this.#rows(queue.messages);
    const cursors = this.#cursors;
    const next = queue.messages > 0 && page.value?.next;
    const turn = (change) => () => {
      change();
      this.#open.clear();
      page.load();
    };
    const toggle = ({ key }) => (isOpen) => {
      this.#open[isOpen ? "add" : "delete"](key);
      redraw();
    };
    return card("Messages",
      h("div.tools.corner", null,
        h("span", null, page.value && `Read at ${new Date(page.value.time).toTimeString().slice(0, 8)}`),
        button("Refresh", () => page.load()),
        tools),
      trouble(page),
      rows.length
        ? h("ul.messages", null, rows.map((row) => messageItem(row, !row.hasLeft && action?.(row), toggle(row))))
        : !page.failure && h("p.empty", null, queue.messages ? "Loading…" : this.#empty),
      Boolean(next || cursors.length) && h("div.pager", null,
        h("span", null, `Page ${cursors.length + 1}`),
        button("Previous", turn(() => cursors.pop()), { isOff: !cursors.length }),
        button("Next", turn(() => cursors.at(-1) === next || cursors.push(next)), { isOff: !next })));
  }
}
