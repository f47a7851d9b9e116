// One point's chart. The node sums a range up in slices, so a long history is no more to draw than a short.

import { ask, Latest } from "./api.js";
import { chart } from "./chart.js";
import { h } from "./dom.js";
import { counted, cut, duration, measure, moment } from "./format.js";
import { gapList } from "./gaps.js";
import { address, button, card, heading, link, notice, trouble } from "./parts.js";
import { flawsOf, seriesOf, truth } from "./slices.js";
import { table } from "./table.js";

/** @typedef {{ last?: number, from?: number, to?: number }} Range The last so long, two times, or all. */

const SLICES = 400;
const HOUR = 3_600_000;
const RANGES = [["15 min", HOUR / 4], ["1 h", HOUR], ["24 h", 24 * HOUR], ["7 days", 168 * HOUR], ["30 days", 720 * HOUR], ["All"]];
/** Zooming stops at this span, and within the times that a node can hold. */
const SPAN_LEAST_MS = 1000;
const TIME_MOST_MS = 9.2e12;

/** @type {(ms: number | undefined) => string | undefined} */
const written = (ms) => (ms === undefined ? ms : new Date(Math.max(-TIME_MOST_MS, Math.min(TIME_MOST_MS, ms))).toISOString());

/**
 * The slices whose text differs from that of the one before, newest first.
 * @param {any[]} slices
 * @returns {any[]}
 */
function changes(slices) {
  return slices.filter((slice) => slice.text !== null).filter((slice, at, all) => slice.text !== all[at - 1]?.text).reverse();
}

/**
 * @param {URLSearchParams} params
 * @returns {import("./parts.js").Page}
 */
export function pointPage(params) {
  const source = params.get("source") ?? "";
  const point = params.get("point") ?? "";
  const number = (name) => (params.get(name) && Number.isFinite(+params.get(name)) ? +params.get(name) : undefined);
  /** @type {Range} */
  let range = { last: number("last"), from: number("from"), to: number("to") };
  const bounds = () => (range.last ? [Date.now() - range.last, Date.now()] : [range.from, range.to]);
  const data = new Latest((overtaken) => {
    const [from, to] = bounds().map(written);
    return ask("GET", "history/chart", { source, point, from, to, slices: SLICES }, overtaken);
  });
  const list = gapList(source);
  const plot = chart();
  const texts = table({
    key: (slice) => String(slice.time_ms),
    empty: "",
    columns: [
      ["From about", (slice) => moment(slice.time_ms), "fixed wide"],
      ["Text", (slice) => cut(slice.text, 500), "prose apart"],
    ],
  });

  const choose = (chosen) => {
    range = chosen;
    history.replaceState(null, "", address("point", { source, point, ...range }));
    data.load();
  };
  const onzoom = (from, to) => {
    const margin = Math.max(0, SPAN_LEAST_MS - (to - from)) / 2;
    choose({ from: Math.floor(from - margin), to: Math.ceil(to + margin) });
  };
  // Moves each end by a share of the span.
  const mover = (text, start, end) => button(text, () => {
    const [from = data.value.from_ms, to = data.value.to_ms] = bounds();
    onzoom(from + start * (to - from), to + end * (to - from));
  }, { isOff: !data.value });
  const preset = ([text, last]) =>
    button(text, () => choose({ last }), { "aria-pressed": String(range.from === undefined && range.last === last) });

  const figure = ({ from_ms: from, to_ms: to, first_ms: first, last_ms: last, slices }) => {
    const gaps = (list.gaps.value ?? []).map((gap) => gap.range).reverse();
    const total = (field) => slices.reduce((sum, slice) => sum + slice[field], 0);
    const [samples, bad, odd] = ["samples", "bad", "non_finite"].map(total);
    const numbers = seriesOf(slices, gaps, (to - from) / SLICES);
    const worded = slices.filter((slice) => slice.text !== null);
    const isText = !numbers.dots.length && worded.length > 0;
    const marks = worded.map((slice) => ({ time: slice.time_ms, value: 0, isFirst: true, text: cut(slice.text, 60) }));
    const series = [isText ? { name: "Text", dots: marks } : numbers];
    const flaws = flawsOf(slices);
    const format = isText ? () => "" : numbers.isStepped ? truth : measure;
    const kinds = [bad > 0 && `${counted(bad, "sample")} of bad quality`, odd > 0 && `${counted(odd, "sample")} with no finite value`];
    // A lone sample goes in the middle.
    const margin = to - from < 1 ? 2 * SPAN_LEAST_MS : 0;
    return h("div", { class: isText ? "strip" : "tall" },
      plot({ title: `Chart of ${point}`, from: from - margin, to: to + margin, series, gaps, flaws, format, onzoom }),
      !slices.length && notice("idle", `There are no samples in this range. They run from ${moment(first)} to ${moment(last)}.`),
      flaws.length > 0 && notice("warn",
        `Marked in red, and left out of the line and the means: ${kinds.filter(Boolean).join(" and ")}, such as ${cut(slices.find((slice) => slice.left_out !== null).left_out, 60)}.`),
      h("p.hint", null,
        `${counted(samples, "sample")} from ${moment(from)} to ${moment(to)}. `,
        last <= Date.now() && `The point's latest sample is ${duration(Date.now() - last)} old. `,
        numbers.name === "Mean" && "The band runs from each slice's least to its greatest. ",
        "Drag to zoom."));
  };
  const view = (status) => {
    const worded = changes(data.value?.slices ?? []);
    return [
      heading(point, [link("History", "history"), " › ", link(source, "history", { text: `${source}/` })]),
      h("section.card", { "aria-label": "Chart", "aria-busy": String(data.isLoading) },
        h("div.tools.spread", null,
          h("div.group", { role: "group", "aria-label": "Range" }, RANGES.map(preset)),
          h("div.group", { role: "group", "aria-label": "Zoom" },
            mover("Earlier", -0.5, -0.5), mover("Zoom in", 0.25, -0.25), mover("Zoom out", -0.5, 0.5), mover("Later", 0.5, 0.5))),
        trouble(data),
        data.value ? figure(data.value) : !data.failure && h("p.empty", null, "Loading…")),
      list.view(status),
      worded.length > 0 && card("Changes of text", texts(worded), h("p.hint", null, "One text is read from each slice. Zoom in to see brief changes.")),
    ];
  };
  return { view, refresh: () => [data, list.gaps].forEach((query) => query.refresh()) };
}
