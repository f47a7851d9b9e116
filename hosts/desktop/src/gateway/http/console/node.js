// The node itself: its problems, its disk, and what it forwards and bridges.

import { bridgeCard } from "./bridges.js";
import { h } from "./dom.js";
import { bytes, capital, count, duration } from "./format.js";
import { explain } from "./overview.js";
import { badge, card, facts, heading, hidden, may, noted, notice } from "./parts.js";
import { ledger, quota } from "./queues.js";
import { table } from "./table.js";

/** @typedef {import("./dom.js").Child} Child */

const FORWARDING = { flowing: "good", waiting: "warn", dropping: "warn", blocked: "bad" };

/**
 * @param {string} name
 * @param {number} used
 * @param {number} most
 * @returns {Child}
 */
function gauge(name, used, most) {
  const share = Math.min(100, (100 * used) / most);
  const tone = share >= 95 ? "bad" : share >= 80 && "warn";
  return h("div.gauge", { class: tone },
    h("p", null, h("b", null, name), `${bytes(used)} of ${bytes(most)}`),
    h("div", { role: "meter", "aria-label": name, "aria-valuenow": Math.round(share) }, h("div", { style: { width: `${share}%` } })));
}

/** @returns {import("./parts.js").Page} */
export function nodePage() {
  const [problems, warnings] = ["Problem", "Warning"].map((title) => table({
    key: (it) => `${it.kind} ${it.name} ${it.message.replace(/\d+/g, "")}`,
    empty: "",
    columns: [["Kind", (it) => capital(it.kind), "fixed"], [title, explain, "prose"]],
  }));
  const forwarding = table({
    key: (it) => it.destination,
    empty: "This node forwards no history.",
    columns: [
      ["Destination", (it) => noted(it.destination, `${it.storage} queue`), "name"],
      ["State", (it) => noted(badge(FORWARDING[it.state], capital(it.state)), it.blocked)],
      ["Samples pending", (it) => count(it.pending), "number"],
      ["Messages queued", (it) => noted(count(it.messages), bytes(it.bytes)), "number"],
      ["Oldest", (it) => duration(it.oldest_ms), "number"],
      ["Samples dropped", (it) => count(it.dropped), "number"],
    ],
  });
  const bridges = bridgeCard();
  const view = (it) => [
    heading(it.name, `Postroad ${it.version}`),
    it.database_error && notice("bad", `The database of history: ${it.database_error}`),
    it.verdict !== "green" && !may(it, "monitor") && card("Problems and warnings", hidden("them")),
    it.problems.length > 0 && card("Problems", problems(it.problems)),
    it.warnings.length > 0 && card("Warnings", warnings(it.warnings)),
    it.damage.length > 0 && card("Damage found since the node started", it.damage.map((text) => notice("bad", capital(text)))),
    h("div.pair", null,
      card("Disk use",
        it.store_bytes_max > 0 && gauge("Message store", it.store_bytes, it.store_bytes_max),
        it.disk_bytes > 0 && gauge("Disk", it.disk_bytes - it.disk_bytes_free, it.disk_bytes),
        facts([
          ["Free on the disk", bytes(it.disk_bytes_free)],
          ["Database of history", bytes(it.database_bytes)],
          ["Damage", !it.damage.length && may(it, "monitor") && "None found"],
        ])),
      card("Ledger of all queues", ledger(it.ledger))),
    card("Forwarding", may(it, "monitor") ? forwarding(it.forwarding) : hidden("forwarding")),
    bridges(it),
    card("About", facts([
      ["Store's id", it.guid],
      ["HTTP", it.http && [it.http, " · ", h("a", { href: "openapi.json" }, "OpenAPI")]],
      ["STOMP", it.stomp ?? "Off"],
      ["Largest message", bytes(it.message_bytes_max)],
      ["Quota", quota(it.quota)],
      ["Open transactions", count(it.transactions)],
      ["Notices dropped", count(it.notices_dropped)],
    ])),
  ];
  return { view };
}
