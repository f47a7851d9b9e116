// The live charts of backlog and of messages a second, for one peer or for all.

import { chart, sparkline } from "./chart.js";
import { h } from "./dom.js";
import { count, rate, short } from "./format.js";
import { card } from "./parts.js";
import { perSecond, totals } from "./trend.js";

/**
 * @typedef {import("./dom.js").Child} Child
 * @typedef {import("./trend.js").Reading} Reading
 */

/** The charts begin this wide, and widen as readings come. */
const SPAN_LEAST_MS = 30_000;

/** @returns {{ from: number, to: number }} */
function span() {
  const to = totals.at(-1).time;
  return { from: Math.min(totals[0].time, to - SPAN_LEAST_MS), to };
}

/**
 * @param {string} name
 * @param {Reading[]} readings
 * @param {(reading: Reading, at: number) => number | null} valueOf
 * @returns {import("./chart.js").Series}
 */
function series(name, readings, valueOf) {
  const dots = readings.map((reading, at) => ({ time: reading.time, value: valueOf(reading, at), low: 0, isFirst: reading.isFirst }));
  for (const [at, dot] of dots.entries()) dot.isFirst ||= dots[at - 1]?.value === null;
  return { name, dots: dots.filter((reading) => reading.value !== null) };
}

/** @type {(readings: Reading[], there?: string) => import("./chart.js").Series[]} */
const backlogs = (readings, there = "") => [series("Here", readings, (reading) => reading.here), series(there, readings, (reading) => reading.there)];

/** @type {(readings: Reading[]) => Child} */
export const backlogSparkline = (readings) => sparkline({ ...span(), series: backlogs(readings) });

/**
 * @param {string} there What to call the other end.
 * @returns {(readings: Reading[]) => Child}
 */
export function traffic(there) {
  const backlog = chart();
  const flow = chart();
  return (readings) => {
    const both = { ...span(), isCount: true, formatTick: short };
    const rates = [["Sent", "sent"], ["Received", "received"]].map(([name, counter]) =>
      series(name, readings, (_, at) => perSecond(readings, counter, at)));
    return h("div.pair", null,
      card("Backlog", backlog({ ...both, title: "Messages waiting", format: count, series: backlogs(readings, there) })),
      card("Messages a second", flow({ ...both, title: "Messages a second", format: rate, series: rates })));
  };
}
