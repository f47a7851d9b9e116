// The bridges between queues and NATS.

import { count } from "./format.js";
import { badge, card, link, noted } from "./parts.js";
import { table } from "./table.js";

/** @returns {(status: any) => import("./dom.js").Child} It shows nothing for a node that has none. */
export function bridgeCard() {
  const rows = table({
    key: (bridge) => `${bridge.direction} ${bridge.name}`,
    empty: "",
    columns: [
      ["Bridge", (bridge) => bridge.name, "name"],
      ["State", (bridge) => (bridge.error ? noted(badge("bad", "Failing"), bridge.error) : badge("good", "Working")), "prose"],
      ["Direction", (bridge) => (bridge.direction === "out" ? "To NATS" : "From NATS"), "fixed"],
      ["Queue", (bridge) => link(bridge.queue, "queue", { name: bridge.queue })],
      ["Subject", (bridge) => noted(bridge.subject, bridge.url), "prose"],
      ["Carried", (bridge) => count(bridge.carried), "number"],
    ],
  });
  return ({ bridges }) => bridges?.length > 0 && card("Bridges", rows(bridges));
}
