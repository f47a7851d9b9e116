// The table of peers, and one peer's page.

import { h } from "./dom.js";
import { bytes, capital, count, duration, NONE, rate } from "./format.js";
import { badge, card, facts, heading, link, noted, notice, tiles } from "./parts.js";
import { queueTable, quota } from "./queues.js";
import { table } from "./table.js";
import { backlogSparkline, traffic } from "./traffic.js";
import { perSecond, readingsOf, timeToDrain } from "./trend.js";

/** @typedef {import("./dom.js").Child} Child */

/** A peer whose oldest message has waited this long is listed before those that keep up. */
const BEHIND_MS = 5000;

/** @type {(lost: any) => string | null} */
const loss = (lost) => lost && (lost.messages === null ? "Not known" : `Up to ${count(lost.messages)}`);

/** @type {(peer: any) => number | null} */
export const oldest = (peer) => {
  const there = peer.reported_backlog ? peer.reported_oldest_ms : null;
  return there === null ? peer.oldest_ms : Math.max(peer.oldest_ms ?? 0, there);
};

/** @type {(address: any) => Child} */
const addressLine = ({ address, in_use, last_error }) =>
  h("div", null, in_use ? `${address} is in use` : (last_error ?? address));

/**
 * @param {any} peer
 * @returns {Child}
 */
function state(peer) {
  const tone = peer.concern ? "bad" : peer.caution ? "warn" : peer.connected ? "good" : "idle";
  const word = peer.concern ?? (peer.connected ? (peer.caution ?? peer.state) : peer.state);
  const heard = peer.silent_ms === null ? "never heard from" : `heard ${duration(peer.silent_ms)} ago`;
  return noted(badge(tone, capital(word)), !peer.connected && heard);
}

/** @type {(peer: any) => Child} */
const there = (peer) =>
  peer.connected ? count(peer.reported_backlog) : noted("Not known", peer.reported_backlog > 0 && `${count(peer.reported_backlog)} when last heard`);

/** @type {(peer: any) => string} */
const flow = (peer) => ["sent", "received"].map((field) => rate(perSecond(readingsOf(peer.name), field))).join(" / ");

/**
 * The peers that fail the health check, then those that are not up, then those that are behind. Backlogs
 * are compared only by their number of digits, so that rows do not change places at every refresh.
 * @param {any[]} peers
 * @returns {any[]}
 */
function worstFirst(peers) {
  const badness = (peer) => {
    const digits = oldest(peer) >= BEHIND_MS ? String(peer.backlog + (peer.reported_backlog ?? 0)).length : 0;
    return (peer.concern ? 200 : 0) + (peer.state === "up" && !peer.caution ? 0 : 100) + digits;
  };
  const ranked = peers.map((peer) => [badness(peer), peer]);
  return ranked.sort((one, other) => other[0] - one[0] || (one[1].name < other[1].name ? -1 : 1)).map((entry) => entry[1]);
}

/** @returns {(peers: any[]) => Child} */
export function peerTable() {
  const view = table({
    key: (peer) => peer.name,
    filter: ["Filter by name or state", (peer) => `${peer.name} ${peer.state} ${peer.concern ?? peer.caution ?? ""}`],
    empty: "This node has no peers.",
    columns: [
      ["Peer", (peer) => link(peer.name, "peer", { name: peer.name }), "name"],
      ["State", state, "fixed"],
      ["Waiting here", (peer) => count(peer.backlog), "number fixed"],
      ["Waiting there", there, "number fixed"],
      ["Oldest", (peer) => duration(oldest(peer)), "number"],
      ["Out / in per s", flow, "number fixed"],
      ["Time to drain", (peer) => noted(...timeToDrain(peer)), "fixed apart"],
      ["Backlog", (peer) => backlogSparkline(readingsOf(peer.name)), "trend"],
    ],
  });
  return (peers) => view(worstFirst(peers));
}

/**
 * @param {URLSearchParams} params
 * @returns {import("./parts.js").Page}
 */
export function peerPage(params) {
  const name = params.get("name") ?? "";
  const charts = traffic("There");
  const queues = queueTable("None.");
  const ago = (ms) => ms !== null && `${duration(ms)} ago`;
  const view = (status) => {
    const peer = status.peers.find((peer) => peer.name === name);
    if (!peer) return [heading(name), notice("warn", "This node has no such peer, or you may not see it.")];
    const about = (reasons, tone) => reasons.filter((reason) => reason.name === name && reason.kind !== "queue").map((reason) => notice(tone, capital(reason.message)));
    return [
      heading(name, [link("Overview", ""), " › Peer"]),
      h("div", null, about(status.problems, "bad"), about(status.warnings, "warn")),
      tiles([
        ["State", state(peer)],
        ["Waiting here", count(peer.backlog), bytes(peer.backlog_bytes)],
        ["Waiting there", there(peer), peer.connected && peer.reported_bytes !== null && bytes(peer.reported_bytes)],
        ["Oldest message", duration(oldest(peer))],
        ["Time to drain", ...timeToDrain(peer)],
      ]),
      charts(readingsOf(name)),
      card("Link", facts([
        ["Dialled at", peer.address ?? "Not dialled from here"],
        ["Addresses", peer.addresses.length > 1 && h("div", null, peer.addresses.map(addressLine))],
        ["Last heard from", ago(peer.silent_ms) || "Never"],
        ["May be silent for", peer.silence_max_ms === null ? "Any time" : duration(peer.silence_max_ms)],
        ["Last message crossed", ago(peer.since_progress_ms) || NONE],
        ["Since this node started", `${count(peer.sent)} sent, ${count(peer.received)} received`],
        ["Quota", quota(peer.quota)],
        ["Bandwidth", peer.bandwidth !== null && `${bytes(peer.bandwidth)}/s`],
        ["Key", peer.key],
        ["Last error", peer.last_error && `${peer.last_error} (${ago(peer.last_error_ms)})`],
        ["Its store", peer.reset],
        ["To send it again", peer.replaying > 0 && count(peer.replaying)],
        ["Lost by its restore", loss(peer.lost)],
        ["Lost by this node's restore", loss(peer.missed)],
      ])),
      card("Outgoing queues", queues(status.queues.filter((queue) => queue.name.startsWith(`${name}/`)))),
    ];
  };
  return { view };
}
