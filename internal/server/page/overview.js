import { get } from "./api.js";
import { totalOf, trendChart } from "./chart.js";
import { h } from "./dom.js";
import { actions, clock, counted, empty, firstFew, heading, isGap, nameOf, namespaceRanking, nothing, number, panel, problemList, ranking, tile } from "./parts.js";
import { addressOf, constraintAddress } from "./route.js";

const few = 10;

export const overview = {
  title: () => "Overview",

  async load(_, signal) {
    const [trend, matches] = await Promise.all([get("trend", {}, signal), get("search", { limit: 1 }, signal)]);
    return { ...matches, trend };
  },

  render(_, status, data) {
    const notes = status.problems.filter((problem) => !isGap(problem));
    return [
      heading("Overview"),
      h("div", { class: "tiles" }, tiles(status, data)),
      data && panel("Trend", "since this replica started, up to a day", trendChart(data.trend.points, Date.parse(status.asOf) || Date.now())),
      data && h("div", { class: "columns" },
        panel("By constraint", counted(status.constraints?.length ?? 0, "constraint"), byConstraint(status, data)),
        panel("By namespace", namespaceTotal(data), data.total ? namespaceRanking(data.namespaces, few, {}) : nothing("findings", data.complete))),
      notes.length > 0 && panel("Notes", "these leave the audit complete", firstFew(notes, 3, problemList)),
    ];
  },
};

function tiles(status, data) {
  const audited = (status.kinds ?? []).filter((kind) => kind.audited);
  const objects = audited.reduce((sum, kind) => sum + kind.objects, 0);
  const total = data?.total ?? status.violations;
  return [
    tile("Findings", total === null ? "not ready" : number(total), { href: addressOf("findings"), note: status.stale ? "incomplete" : data && change(data) }),
    data && actions.filter((action) => action !== "scoped" || data.actions.scoped).map((action) =>
      tile(action, number(data.actions[action] ?? 0), { href: addressOf("findings", { action }), tone: action })),
    status.errors > 0 && tile("Failed evaluations", number(status.errors), { tone: "failed", note: "counted as findings" }),
    tile("Objects", number(objects), { href: addressOf("pool"), note: `of ${counted(audited.length, "kind")}` }),
  ];
}

function change({ total, trend }) {
  const first = trend.points.find((point) => point.complete);
  if (!first) return null;
  const difference = total - totalOf(first);
  return `${difference === 0 ? "no change" : (difference > 0 ? "+" : "−") + number(Math.abs(difference))} since ${clock(first.time)}`;
}

function namespaceTotal({ namespaces, namespaceCount }) {
  return namespaces.length < namespaceCount ? `the largest ${namespaces.length} of ${number(namespaceCount)}` : `${number(namespaceCount)} with findings`;
}

// byConstraint also lists those with no findings, of which a stale one is not shown as zero.
function byConstraint(status, data) {
  const stale = new Set((status.constraints ?? []).filter((c) => c.stale).map(nameOf));
  const found = new Set(data.constraints.map((count) => count.name));
  const others = (status.constraints ?? []).map(nameOf).filter((name) => !found.has(name)).map((name) => ({ name, findings: 0, actions: {} }));
  const counts = [...data.constraints, ...others].map((count) => ({
    ...count, label: !stale.has(count.name) ? null : count.findings ? `${number(count.findings)} stale` : "unknown",
  }));
  if (counts.length === 0) return empty("The pool has no constraint, so nothing is audited.");
  return ranking(counts, few, constraintAddress, (name) => [name.slice(name.indexOf("/") + 1), " ", h("span", { class: "muted" }, name.split("/")[0])]);
}
