// Finding a point of history.

import { ask, Latest } from "./api.js";
import { h } from "./dom.js";
import { gapList } from "./gaps.js";
import { address, card, heading, trouble } from "./parts.js";

const POINTS_SHOWN = 60;
/** A search waits for this long a pause in typing. */
const TYPING_MS = 150;

/**
 * @param {URLSearchParams} params
 * @returns {import("./parts.js").Page}
 */
export function historyPage(params) {
  const first = params.get("text") ?? "";
  let text = first;
  let timer = 0;
  const found = new Latest(() => ask("GET", "history/search", { text, count: POINTS_SHOWN + 1 }));
  const list = gapList();
  const oninput = (event) => {
    text = event.target.value.trim();
    history.replaceState(null, "", address("history", { text: text || null }));
    clearTimeout(timer);
    timer = setTimeout(() => found.load(), TYPING_MS);
  };
  const item = ({ source, point }) =>
    h("li", { key: `${source}/${point}` }, h("a", { href: address("point", { source, point }) }, point, h("small", null, source)));
  const view = (status) => {
    const points = found.value?.points;
    const label = "Search by source or point";
    return [
      heading("History", "Measurements that this node has recorded or received."),
      card("Points",
        h("input.filter", { type: "search", value: first, placeholder: label, "aria-label": label, oninput }),
        trouble(found),
        points && h("ul.points", null, points.slice(0, POINTS_SHOWN).map(item)),
        points?.length === 0 && h("p.empty", null, text ? "No point matches." : "This node has no history yet."),
        points?.length > POINTS_SHOWN && h("p.hint", null, `These are the first ${POINTS_SHOWN}. Type more of a name to find others.`)),
      list.view(status),
    ];
  };
  return { view, refresh: () => [found, list.gaps].forEach((query) => query.refresh()) };
}
