// What the node's status has been in the last few minutes, and what follows from that. The node keeps
// only counters, so this begins when the page is opened.

import { duration, rate } from "./format.js";

/**
 * @typedef {object} Reading
 * @property {number} time
 * @property {number} here Messages that wait on this node.
 * @property {number | null} there Those that wait at the other end, if that is known.
 * @property {number} sent
 * @property {number} received
 * @property {boolean} isUp
 * @property {boolean} isFirst Whether it follows a restart, or a time with no readings.
 */

const KEPT_MS = 300_000;
/** Rates are averaged over this long, since counters move in bursts. */
const RATE_MS = 4000;
/** A backlog's net rate is taken over this long, and from no less than the least. */
const DRAIN_MS = 15_000;
const DRAIN_LEAST_MS = 3000;
/** Messages younger than this are merely on their way. */
const PROMPT_MS = 3000;

/** @type {Reading[]} */
export const totals = [];
/** @type {Map<string, Reading[]>} */
let peers = new Map();

/** @type {(name: string) => Reading[]} */
export const readingsOf = (name) => peers.get(name) ?? [];

/**
 * Whether it may have messages for this node, and cannot say.
 * @type {(peer: any) => boolean}
 */
export const isUnheard = (peer) => !peer.connected && Boolean(peer.concern || peer.caution);

/**
 * @param {Reading[]} readings
 * @param {Reading} reading
 */
function append(readings, reading) {
  readings.push(reading);
  while (readings[0].time < reading.time - KEPT_MS) readings.shift();
}

/**
 * @param {any} status
 * @param {number} time
 * @param {boolean} isFirst
 */
export function record(status, time, isFirst) {
  const { sent = 0, received = 0 } = totals.at(-1) ?? {};
  const total = { time, here: 0, there: 0, sent, received, isUp: true, isFirst };
  const before = peers;
  peers = new Map();
  for (const peer of status.peers) {
    const readings = before.get(peer.name) ?? [];
    const last = readings.at(-1);
    const follows = !isFirst && last && peer.sent >= last.sent && peer.received >= last.received;
    const here = peer.backlog;
    const there = peer.connected ? (peer.reported_backlog ?? 0) : null;
    const isUp = peer.connected;
    append(readings, { time, here, there, sent: peer.sent, received: peer.received, isUp, isFirst: !follows });
    peers.set(peer.name, readings);
    total.here += here;
    total.there += there ?? 0;
    // By differences, so that a peer that comes or goes makes no jump.
    total.sent += follows ? peer.sent - last.sent : 0;
    total.received += follows ? peer.received - last.received : 0;
  }
  if (status.peers.some(isUnheard)) total.there = null;
  append(totals, total);
}

/**
 * A counter's rise each second, up to a reading.
 * @param {Reading[]} readings
 * @param {"sent" | "received"} counter
 * @param {number} [at]
 * @returns {number | null}
 */
export function perSecond(readings, counter, at = readings.length - 1) {
  let from = at;
  while (from > 0 && !readings[from].isFirst && readings[at].time - readings[from].time < RATE_MS) from--;
  if (from === at) return null;
  return ((readings[at][counter] - readings[from][counter]) * 1000) / (readings[at].time - readings[from].time);
}

/**
 * How long until nothing waits in either direction, or why that cannot be said.
 * @param {any} peer
 * @returns {[text: string, note?: string]}
 */
export function timeToDrain(peer) {
  if (!peer.connected) return peer.backlog || peer.reported_backlog ? ["Not draining", "no link"] : ["Unknown", "no link"];
  if (peer.state === "paused") return ["Not draining", "paused"];
  if (peer.caution === "paused there") return ["Not draining", "paused there"];
  if (peer.state === "stalled" || peer.concern === "stalled") return ["Not draining", "stalled"];
  const sides = [
    peer.backlog > 0 && (peer.oldest_ms ?? Infinity) >= PROMPT_MS && "here",
    peer.reported_backlog > 0 && (peer.reported_oldest_ms ?? Infinity) >= PROMPT_MS && "there",
  ].filter(Boolean);
  if (!sides.length) return ["Keeping up"];

  const readings = readingsOf(peer.name);
  const now = readings.at(-1);
  let from = readings.length - 1;
  while (from > 0 && !readings[from].isFirst && readings[from - 1].isUp && now.time - readings[from].time < DRAIN_MS) from--;
  const elapsed = now.time - readings[from].time;
  if (elapsed < DRAIN_LEAST_MS) return ["Measuring…"];
  const falls = sides.map((side) => ((readings[from][side] - now[side]) * 1000) / elapsed);
  const least = Math.min(...falls);
  // A peer reports its backlog only now and then, so one that is sending may not have said yet.
  if (least === 0 && elapsed < DRAIN_MS && now.received > readings[from].received) return ["Measuring…"];
  if (least <= 0) return ["Not draining", least < 0 ? `growing by ${rate(-least)}/s` : "steady"];
  const seconds = sides.map((side, at) => now[side] / falls[at]);
  const longest = Math.max(...seconds);
  return [`About ${duration(Math.max(1, longest) * 1000)}`, `falling by ${rate(falls[seconds.indexOf(longest)])}/s`];
}
