// From the slices in which the node sums a point up, to what a chart draws.

import { count, counted, cut, mean, measure } from "./format.js";

/** @type {(slice: any) => number} */
const leftOut = (slice) => slice.bad + slice.non_finite;

/** @type {(value: number) => string} */
export const truth = (value) => String(Boolean(value));

/**
 * @param {any} slice
 * @returns {string} Empty if all its samples are good.
 */
function doubts({ samples, bad, non_finite: odd, uncertain, left_out: example }) {
  if (samples === 1 && example !== null) return bad ? `${cut(example, 60)}, of bad quality` : example;
  const kinds = [bad > 0 && `${count(bad)} bad`, odd > 0 && `${count(odd)} not finite`].filter(Boolean);
  const out = kinds.length > 0 && `${kinds.join(" and ")} left out, such as ${cut(example, 60)}`;
  return [out, uncertain > 0 && (samples > 1 ? `${count(uncertain)} uncertain` : "uncertain")].filter(Boolean).join("; ");
}

/**
 * @param {any} slice One that has numbers.
 * @returns {string}
 */
function words(slice) {
  const [least, greatest] = slice.digits ?? [slice.min, slice.max].map(slice.boolean ? truth : measure);
  const total = slice.samples > 1 && counted(slice.samples, "sample");
  if (least === greatest) return [least, total, doubts(slice)].filter(Boolean).join("; ");
  const value = slice.boolean ? `${truth(slice.last)} at its end` : mean(slice.mean, slice.max - slice.min);
  return [`${value} (${least} to ${greatest}, ${total})`, doubts(slice)].filter(Boolean).join("; ");
}

/**
 * The line breaks at a gap, and at samples that are left out. It also breaks where slices are much
 * further apart than those around them, except that a boolean is often recorded only as it changes.
 * @param {any[]} slices
 * @param {[number, number][]} gaps In order of their beginnings.
 * @param {number} width Of a slice.
 * @returns {import("./chart.js").Series}
 */
export function seriesOf(slices, gaps, width) {
  const numeric = slices.map((slice, at) => ({ ...slice, followsFlaw: slices[at - 1]?.mean === null })).filter((slice) => slice.mean !== null);
  const isStepped = numeric.length > 0 && numeric.every((slice) => slice.boolean);
  const step = (at) => (numeric[at] && numeric[at - 1] ? numeric[at].time_ms - numeric[at - 1].time_ms : 0);
  let next = 0;
  const dots = numeric.map((slice, at) => {
    const time = slice.time_ms;
    let isFirst = slice.followsFlaw || (!isStepped && numeric.length > 2 && step(at) > 5 * Math.max(width, step(at - 1), step(at + 1)));
    for (; gaps[next]?.[0] < time; next++) isFirst ||= gaps[next][1] <= time && step(at) > 2 * width;
    return { time, value: isStepped ? slice.last : slice.mean, low: slice.min, high: slice.max, isFirst, text: words(slice) };
  });
  return { name: !isStepped && numeric.some((slice) => slice.samples > 1) ? "Mean" : "Value", dots, isStepped };
}

/**
 * A run of slices that have nothing else is marked as one stretch.
 * @param {any[]} slices
 * @returns {{ time: number, until: number, text: string }[]}
 */
export function flawsOf(slices) {
  const isVoid = (slice) => slice && leftOut(slice) === slice.samples;
  const flaw = (slice, at) => ({ time: slice.time_ms, until: isVoid(slice) && isVoid(slices[at + 1]) ? slices[at + 1].time_ms : slice.time_ms, text: doubts(slice) });
  return slices.map(flaw).filter((_, at) => leftOut(slices[at]) > 0);
}
