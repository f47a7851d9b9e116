// A queue's page, and that of the dead letters. Looking takes nothing from a queue.

import { ask, Latest } from "./api.js";
import { h, redraw } from "./dom.js";
import { bytes, capital, count, counted, duration } from "./format.js";
import { messageItem, prepare } from "./message.js";
import { button, card, DEAD_LETTERS, deadLetters, facts, heading, link, notice, tiles, trouble } from "./parts.js";
import { ledger, quota } from "./queues.js";

/**
 * @typedef {import("./dom.js").Child} Child
 * @typedef {import("./parts.js").Page} Page
 */

const PAGE_MESSAGES = 25;

/** @type {(queue: string, rest: string) => string} */
const path = (queue, rest) => `queues/${encodeURIComponent(queue)}/${rest}`;

/**
 * A queue's messages, a page at a time. A page stays as it was read until it is asked for again.
 * @param {string} queue
 * @param {string} empty
 * @returns {{ page: Latest, view: (action?: (message: any) => Child, tools?: Child) => Child }}
 */
function browser(queue, empty) {
  const cursors = [];
  const read = (cursor, most) => ask("GET", path(queue, "messages"), { cursor, count: most });
  const page = new Latest(async () => {
    let { messages, cursor } = await read(cursors.at(-1), PAGE_MESSAGES);
    if (!messages.length && cursors.length) {
      cursors.length = 0;
      ({ messages, cursor } = await read(null, PAGE_MESSAGES));
    }
    // Large messages make a short page, so only an empty one shows the end.
    const hasMore = messages.length > 0 && (await read(cursor, 1)).messages.length > 0;
    return { messages: messages.map(prepare), next: hasMore ? cursor : null, time: Date.now() };
  });
  const turn = (change) => () => {
    change();
    page.load();
  };
  const view = (action, tools) => {
    const { messages, next, time } = page.value ?? {};
    return card("Messages",
      h("div.tools.corner", null,
        h("span", null, time && `Read at ${new Date(time).toTimeString().slice(0, 8)}`),
        button("Refresh", () => page.load()),
        tools),
      trouble(page),
      messages?.length
        ? h("ul.messages", null, messages.map((it) => messageItem(it, action?.(it))))
        : !page.failure && h("p.empty", null, messages ? empty : "Loading…"),
      Boolean(next || cursors.length) && h("div.pager", null,
        h("span", null, `Page ${cursors.length + 1}`),
        button("Previous", turn(() => cursors.pop()), { isOff: page.isLoading || !cursors.length }),
        button("Next", turn(() => cursors.push(next)), { isOff: page.isLoading || !next })));
  };
  return { page, view };
}

/**
 * @param {URLSearchParams} params
 * @returns {Page}
 */
export function queuePage(params) {
  const name = params.get("name") ?? "";
  const messages = browser(name, "The queue was empty.");
  const view = (status) => {
    const queue = status.queues.find((it) => it.name === name);
    return [
      heading(name, [link("Queues", "queues"), queue && ` › ${queue.label || `${capital(queue.kind)} queue`}`]),
      queue && tiles([
        ["Messages", count(queue.messages), bytes(queue.bytes)],
        ["Oldest message", duration(queue.oldest_ms)],
        ["Leased", count(queue.leased)],
        ["Awaiting a retry", count(queue.retrying)],
        ["Delivered", count(queue.ledger.delivered)],
      ]),
      messages.view(),
      queue && h("div.pair", null,
        card("Properties", facts([
          ["Format name", queue.format_name],
          ["Type", queue.type],
          ["Quota", quota(queue.quota)],
          ["Journal", queue.journal ? link(`${name};journal`, "queue", { name: `${name};journal` }) : "Off"],
          ["Most deliveries", queue.deliveries_max ?? "No limit"],
          ["Retry delay", queue.retry_delay_ms ? duration(queue.retry_delay_ms) : "None"],
          ["Expires at restart", queue.expire_at_restart && "Yes"],
        ])),
        card("Ledger", ledger(queue.ledger))),
    ];
  };
  return { view, refresh: () => messages.page.failure && messages.page.refresh() };
}

/** @returns {Page} */
export function deadLettersPage() {
  const messages = browser(DEAD_LETTERS, "There are no dead letters.");
  let [outcome, isBusy, total] = [null, false, 0];
  const resend = async (query) => {
    isBusy = true;
    redraw();
    try {
      const { moved, skipped, expired, possibly_unread: unread } = await ask("POST", path(DEAD_LETTERS, "move"), query);
      const stayed = skipped + expired + unread;
      const revive = () => confirm(`Deliver ${counted(expired, "message")} after the time that the sender allowed?`) && resend({ ...query, expired: true });
      outcome = [
        moved && !stayed ? "good" : "warn",
        moved || stayed ? `Sent ${counted(moved, "message")} again.` : "Nothing was sent: it is no longer here.",
        skipped > 0 && ` ${count(skipped)} could not be taken, and stayed.`,
        unread > 0 && ` ${count(unread)} may have been read, and stayed; send those one by one.`,
        expired > 0 && [` ${count(expired)} had expired, and stayed. `, button("Send expired too", revive)],
      ];
    } catch (failure) {
      outcome = ["bad", failure.message];
    }
    await messages.page.load();
    isBusy = false;
    redraw();
  };
  const resendAll = () => confirm(`Send ${counted(total, "dead letter")} again, each to where it was sent?`) && resend({});
  const view = (status) => {
    total = deadLetters(status) ?? 0;
    return [
      heading("Dead letters", "Messages that expired, were refused, or failed too often. Mend the cause before you send them again."),
      outcome && notice(...outcome),
      messages.view(
        (it) => button("Send again", () => resend({ id: it.id }), { isOff: isBusy }),
        button(total ? `Send all ${count(total)} again` : "Send all again", resendAll, { class: "primary", isOff: isBusy || !total })),
    ];
  };
  // A page that is being read holds still.
  const refresh = () => (messages.page.failure || (total > 0 && !messages.page.value?.messages.length)) && messages.page.refresh();
  return { view, refresh };
}
