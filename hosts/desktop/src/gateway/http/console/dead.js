// The dead letters: sending them again, and saying what became of them.

import { ask } from "./api.js";
import { Browser, PAGE_MESSAGES, path } from "./browser.js";
import { h, redraw } from "./dom.js";
import { count, counted } from "./format.js";
import { button, card, DEAD_LETTERS, heading, hidden, HISTORY, may, notice } from "./parts.js";

/**
 * @typedef {import("./dom.js").Child} Child
 * @typedef {object} Sending What was asked of the node, and what has been seen since.
 * @property {Record<string, any>} query
 * @property {any} answer
 * @property {any} queue The dead-letter queue just before.
 * @property {Set<string>} ids Of those that were in view, and were meant.
 * @property {number} time When they were sent, or last seen to wait here.
 * @property {Map<string, number>} outgoing How many messages each outgoing queue had just before.
 * @property {string[]} waiting Those queues that have more now.
 * @property {number} since How many dead letters have come after it.
 * @property {any[]} back The first of those that are among `ids`.
 */

/** What has not come back in this long has probably gone through. */
const WATCH_MS = 5000;
/** A status may come this long after the one before. */
const LATE_MS = 5000;

/** @type {(status: any) => Map<string, number>} */
const backlogs = ({ queues }) => new Map(queues.filter((queue) => queue.kind === "outgoing" && !queue.name.endsWith(HISTORY)).map((queue) => [queue.name, queue.messages]));

/**
 * The query for one dead letter. The copies of a send to many share an id, and are a transaction.
 * @type {(message: any) => Record<string, any>}
 */
const only = ({ id, transaction, destination }) => ({ id, count: 1, ...(transaction && { sent_to: destination }) });

/**
 * @param {Sending} sending
 * @param {() => void} revive
 * @returns {Child}
 */
function outcome({ answer, ids, time, since, back, waiting }, revive) {
  const { moved, skipped, expired, possibly_unread: unread, restored } = answer;
  const stayed = skipped + expired + unread + restored;
  const isUnsure = moved > ids.size && since > 0 || since > PAGE_MESSAGES;
  const isWatching = moved > 0 && Date.now() - time < WATCH_MS;
  const isCountSure = back.length === since || moved <= ids.size && since <= PAGE_MESSAGES;
  let tone = isWatching ? "idle" : "good";
  let fate = isWatching ? " Watching whether any comes back…" : " None has come back so far.";
  if (back.length && isCountSure) {
    tone = "bad";
    fate = ` ${count(back.length)} came back: ${back[0].reason}.`;
  } else if (back.length) {
    tone = "bad";
    fate = ` At least ${count(back.length)} came back: ${back[0].reason}. In all, ${counted(since, "dead letter")} came since.`;
  } else if (isUnsure) {
    tone = "warn";
    fate = ` ${counted(since, "dead letter")} came since, and may be among them.`;
  } else if (waiting.length) {
    tone = "warn";
    fate = ` Messages still wait here, in ${waiting.join(", ")}.`;
  }
  return notice(tone !== "bad" && (stayed || !moved) ? "warn" : tone,
    moved || stayed ? `Sent ${counted(moved, "message")} again.` : "Nothing was sent: it is no longer here.",
    moved > 0 && fate,
    skipped > 0 && ` ${count(skipped)} could not be taken, and stayed.`,
    unread > 0 && ` ${count(unread)} may have been read, and stayed; send those one by one.`,
    restored > 0 && ` ${count(restored)} came from a backup, and stayed; send those one by one.`,
    expired > 0 && [` ${count(expired)} had expired, and stayed. `, button("Send expired too", revive)]);
}

/** @returns {import("./parts.js").Page} */
export function deadLettersPage() {
  const messages = new Browser(DEAD_LETTERS, "There are no dead letters.");
  const find = (status) => status.queues.find((queue) => queue.name === DEAD_LETTERS);
  /** @type {Sending | null} */
  let sending = null;
  let failure = null;
  let isBusy = false;

  const resend = async (query) => {
    if (isBusy) return;
    isBusy = true;
    redraw();
    try {
      const ids = new Set(query.id ? [query.id] : messages.page.value?.messages.map((message) => message.id));
      const queue = await ask("GET", path(DEAD_LETTERS));
      const outgoing = backlogs(await ask("GET", "status"));
      const answer = await ask("POST", path(DEAD_LETTERS, "move"), query);
      sending = { query, answer, queue, ids, time: Date.now(), since: 0, back: [], outgoing, waiting: [] };
      failure = null;
    } catch (error) {
      sending = null;
      failure = error;
    }
    await messages.page.load();
    isBusy = false;
    messages.unsettle();
    redraw();
  };
  const watch = async (watched, queue) => {
    const since = queue.ledger.accepted - watched.queue.ledger.accepted;
    if (since <= watched.since) return;
    const later = await ask("GET", path(DEAD_LETTERS, "messages"), { cursor: watched.queue.end, count: PAGE_MESSAGES }).catch(() => null);
    if (!later) return;
    Object.assign(watched, { since, back: later.messages.filter((message) => watched.ids.has(message.id)) });
    redraw();
  };
  const revive = () => {
    const { query, answer } = sending;
    if (confirm(`Deliver ${counted(answer.expired, "message")} after the time that the sender allowed?`)) resend({ ...query, expired: true });
  };

  const view = (status) => {
    const queue = find(status);
    const mayResend = may(status, "resend");
    const title = heading("Dead letters", "Messages that expired, were refused, or failed too often. Mend the cause before you send them again.");
    if (!queue) return [title, card("Messages", hidden("them", `receive:${DEAD_LETTERS}`))];
    // `before` keeps out any that come after this count was shown.
    const { messages: total, end: before } = queue;
    const resendAll = () => confirm(`Send ${counted(total, "dead letter")} again, each to where it was sent?`) && resend({ before });
    const isOff = isBusy || !mayResend;
    return [
      title,
      h("div", null,
        !mayResend && notice("idle", `Sending them again takes the permissions receive:${DEAD_LETTERS} and send:*.`),
        failure && notice("bad", failure.message),
        sending && outcome(sending, revive)),
      messages.view(queue,
        (message) => button("Send again", () => resend(only(message)), { isOff: isOff || !messages.isSettled }),
        button(total ? `Send all ${count(total)} again` : "Send all again", resendAll, { class: "primary", isOff: isOff || !total })),
    ];
  };
  const refresh = (status) => {
    messages.follow(find(status));
    if (!sending || !find(status)) return;
    watch(sending, find(status));
    if (Date.now() - sending.time > WATCH_MS + LATE_MS) return;
    sending.waiting = [...backlogs(status)].filter(([name, total]) => total > (sending.outgoing.get(name) ?? 0)).map(([name]) => name);
    if (sending.waiting.length) sending.time = Date.now();
  };
  return { view, refresh };
}
