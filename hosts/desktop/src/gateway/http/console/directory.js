// The node's part in the directory, and how far its copy of each site lags.

import { h } from "./dom.js";
import { capital, count, counted, NONE } from "./format.js";
import { badge, card, heading, noted, notice, tiles } from "./parts.js";
import { table } from "./table.js";

const ROLES = { pec: "Primary Enterprise Controller", psc: "Primary Site Controller", bsc: "Backup Site Controller" };

/** @returns {import("./parts.js").Page} */
export function directoryPage() {
  const name = (partition) => partition.site ?? "The enterprise";
  const lag = (partition) => {
    if (partition.behind) return badge("warn", `About ${counted(partition.behind, "change")} behind`);
    return partition.isCutOff ? noted(badge("warn", "Unknown"), "no link to its owner") : badge("good", "Up to date");
  };
  const sites = table({
    key: name,
    filter: ["Filter by site or owner", (partition) => `${name(partition)} ${partition.owner ?? ""}`],
    empty: "Only a controller holds copies of sites.",
    columns: [
      ["Site", name, "name"],
      ["Lag", lag, "prose"],
      ["Owner", (partition) => noted(partition.owner ?? NONE, partition.in_ldap && "in LDAP"), "wide"],
      ["Last change", (partition) => count(partition.number), "number"],
    ],
  });
  const pairs = table({ key: String, empty: "", columns: [["Node", (pair) => pair[0], "name"], ["Cannot reach", (pair) => pair[1]]] });
  const view = ({ directory, name: own }) => {
    if (!directory) {
      const text = "This node is in no directory, or you may not see it. A hub with spokes needs none.";
      return [heading("Directory"), h("section.card", null, h("p.empty", null, text))];
    }
    // A controller knows only the lag that it has been told of.
    const apart = new Set(directory.unreachable.filter((pair) => pair.includes(own) || pair.includes(directory.psc)).flat());
    const isCutOff = ({ owner }) => owner !== own && (!directory.connected || (owner !== directory.psc && apart.has(owner)));
    const rows = directory.partitions.map((row) => ({ ...row, isCutOff: isCutOff(row) }));
    return [
      heading("Directory", "This node's copy of each site, against the latest change that it has heard of."),
      h("div", null,
        directory.fenced && notice("warn", "This node was a PSC, and another has been promoted in its place."),
        directory.problems.map((problem) => notice("bad", capital(problem)))),
      tiles([
        ["Role", ROLES[directory.role] ? directory.role.toUpperCase() : capital(directory.role), ROLES[directory.role]],
        ["Site", directory.site ?? NONE],
        ["Site's controller", directory.psc, directory.connected ? "connected" : badge("bad", "Not connected")],
        ["Enterprise's controller", directory.pec ?? NONE],
        ["Registered", directory.registered ? "Yes" : "Not yet"],
      ]),
      card("Sites", sites(rows.sort((one, other) => other.behind - one.behind || other.isCutOff - one.isCutOff))),
      directory.unreachable.length > 0 && card("Links that are missing", pairs(directory.unreachable)),
    ];
  };
  return { view };
}
