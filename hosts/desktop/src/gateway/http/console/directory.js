// The node's part in the directory, and how far its copy of each site lags.

import { h } from "./dom.js";
import { capital, count, counted, NONE } from "./format.js";
import { badge, card, heading, noted, notice, tiles } from "./parts.js";
import { table } from "./table.js";

const ROLES = { pec: "Primary Enterprise Controller", psc: "Primary Site Controller", bsc: "Backup Site Controller" };

/** @returns {import("./parts.js").Page} */
export function directoryPage() {
  const name = (it) => it.site ?? "The enterprise";
  const lag = (it) => {
    if (it.behind) return badge("warn", `About ${counted(it.behind, "change")} behind`);
    return it.isCutOff ? noted(badge("warn", "Unknown"), "no link to its owner") : badge("good", "Up to date");
  };
  const sites = table({
    key: name,
    filter: ["Filter by site or owner", (it) => `${name(it)} ${it.owner ?? ""}`],
    empty: "Only a controller holds copies of sites.",
    columns: [
      ["Site", name, "name"],
      ["Lag", lag, "prose"],
      ["Owner", (it) => noted(it.owner ?? NONE, it.in_ldap && "in LDAP"), "wide"],
      ["Last change", (it) => count(it.number), "number"],
    ],
  });
  const pairs = table({ key: String, empty: "", columns: [["Node", (it) => it[0], "name"], ["Cannot reach", (it) => it[1]]] });
  const view = ({ directory: it, name: own }) => {
    if (!it) {
      const text = "This node is in no directory, or you may not see it. A hub with spokes needs none.";
      return [heading("Directory"), h("section.card", null, h("p.empty", null, text))];
    }
    // A controller knows only the lag that it has been told of.
    const apart = new Set(it.unreachable.filter((pair) => pair.includes(own) || pair.includes(it.psc)).flat());
    const isCutOff = ({ owner }) => owner !== own && (!it.connected || (owner !== it.psc && apart.has(owner)));
    const rows = it.partitions.map((row) => ({ ...row, isCutOff: isCutOff(row) }));
    return [
      heading("Directory", "This node's copy of each site, against the latest change that it has heard of."),
      h("div", null,
        it.fenced && notice("warn", "This node was a PSC, and another has been promoted in its place."),
        it.problems.map((problem) => notice("bad", capital(problem)))),
      tiles([
        ["Role", ROLES[it.role] ? it.role.toUpperCase() : capital(it.role), ROLES[it.role]],
        ["Site", it.site ?? NONE],
        ["Site's controller", it.psc, it.connected ? "connected" : badge("bad", "Not connected")],
        ["Enterprise's controller", it.pec ?? NONE],
        ["Registered", it.registered ? "Yes" : "Not yet"],
      ]),
      card("Sites", sites(rows.sort((one, other) => other.behind - one.behind || other.isCutOff - one.isCutOff))),
      it.unreachable.length > 0 && card("Links that are missing", pairs(it.unreachable)),
    ];
  };
  return { view };
}
