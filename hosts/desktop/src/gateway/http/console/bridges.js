// The bridges between queues and NATS.

import { count } from "./format.js";
import { badge, card, link, noted } from "./parts.js";
import { table } from "./table.js";

/** @returns {(status: any) => import("./dom.js").Child} It shows nothing for a node that has none. */
export function bridgeCard() {
  const rows = table({
    key: (it) => `${it.direction} ${it.name}`,
    empty: "",
    columns: [
      ["Bridge", (it) => it.name, "name"],
      ["State", (it) => (it.error ? noted(badge("bad", "Failing"), it.error) : badge("good", "Working")), "prose"],
      ["Direction", (it) => (it.direction === "out" ? "To NATS" : "From NATS"), "fixed"],
      ["Queue", (it) => link(it.queue, "queue", { name: it.queue })],
      ["Subject", (it) => noted(it.subject, it.url), "prose"],
      ["Carried", (it) => count(it.carried), "number"],
    ],
  });
  return ({ bridges }) => bridges?.length > 0 && card("Bridges", rows(bridges));
}
