// A queue's page.

import { Browser } from "./browser.js";
import { h } from "./dom.js";
import { bytes, capital, count, duration } from "./format.js";
import { card, facts, heading, link, notice, tiles } from "./parts.js";
import { ledger, quota } from "./queues.js";

/**
 * @param {URLSearchParams} params
 * @returns {import("./parts.js").Page}
 */
export function queuePage(params) {
  const name = params.get("name") ?? "";
  const messages = new Browser(name, "The queue is empty.");
  const find = (status) => status.queues.find((queue) => queue.name === name);
  const view = (status) => {
    const queue = find(status);
    if (!queue) return [heading(name, link("Queues", "queues")), notice("bad", "This node has no such queue now, or you may not see it.")];
    return [
      heading(name, [link("Queues", "queues"), ` › ${queue.label || `${capital(queue.kind)} queue`}`]),
      tiles([
        ["Messages", count(queue.messages), bytes(queue.bytes)],
        ["Oldest message", duration(queue.oldest_ms)],
        ["Leased", count(queue.leased)],
        ["Awaiting a retry", count(queue.retrying)],
        ["Delivered", count(queue.ledger.delivered)],
      ]),
      messages.view(queue),
      h("div.pair", null,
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
  return { view, refresh: (status) => messages.follow(find(status)) };
}
