import { get } from "./api.js";
import { totalOf, trendChart } from "./chart.js";
import { h } from "./dom.js";
import {
  clock, counted, effectiveActions, empty, heading, nameOf, namespaceRanking, namespaceTotal, number, panel, ranking, tile,
} from "./parts.js";
import { isGap, nothing, problemList } from "./problems.js";
import { addressOf, constraintAddress } from "./route.js";

const few = 10;

export const overview = {
  title: () => "Overview",

  async load(_, signal) {
    const [trend, matches] = await Promise.all([get("trend", {}, signal), get("search", { limit: 1 }, signal)]);
    return { ...matches, trend };
  },

  render(_, status, data, complete) {
    const notes = status.problems.filter((problem) => !isGap(problem));
    return [
      heading("Overview"),
      h("div", { class: "tiles" }, tiles(status, data, complete)),
      data && panel("Trend", "since this replica started, up to a day",
        trendChart(data.trend.points, Date.parse(status.asOf) || Date.now())),
      data && h("div", { class: "columns" },
        panel("By constraint", counted(status.constraints?.length ?? 0, "constraint"), byConstraint(status, data)),
        panel("By namespace", namespaceTotal(data),
          data.total ? namespaceRanking(data.namespaces, few, {}) : nothing("findings", complete))),
      notes.length > 0 && panel("Notes", "these leave the audit complete", problemList(notes, 3)),
    ];
  },
};

function tiles(status, data, complete) {
  const total = data?.total ?? status.violations;
  const caveat = !complete && "incomplete";
  const actionTile = (action, n, note) =>
    tile(action, number(n ?? 0), { href: addressOf("findings", { action }), tone: action, note: caveat || note });
  return [
    tile("Findings", total === null ? "not ready" : number(total), { href: addressOf("findings"), note: caveat || (data && change(data)) }),
    data && effectiveActions.map((action) => actionTile(action, data.effective[action])),
    data?.actions.scoped > 0 && actionTile("scoped", data.actions.scoped, "also in each of their actions"),
    status.errors > 0 && tile("Failed evaluations", number(status.errors),
      { href: addressOf("findings", { error: "true" }), tone: "failed", note: "counted as findings" }),
    objectsTile(status),
  ];
}

function objectsTile(status) {
  const audited = (status.kinds ?? []).filter((kind) => kind.audited);
  const objects = audited.reduce((sum, kind) => sum + kind.objects, 0);
  const isStale = audited.some((kind) => kind.stale);
  const href = addressOf("pool");
  if (!status.ready || (isStale && objects === 0)) return tile("Objects", "unknown", { href });
  return tile("Objects", number(objects), { href, note: `${isStale ? "stale, " : ""}of ${counted(audited.length, "kind")}` });
}

function change({ total, trend }) {
  const first = trend.points.find((point) => point.complete);
  if (!first) return null;
  const difference = total - totalOf(first);
  return `${difference === 0 ? "no change" : (difference > 0 ? "+" : "−") + number(Math.abs(difference))} since ${clock(first.time)}`;
}

// byConstraint also lists the constraints with no findings. A stale one shows "unknown" instead of zero.
function byConstraint(status, data) {
  const stale = new Set((status.constraints ?? []).filter((c) => c.stale).map(nameOf));
  const found = new Set(data.constraints.map((count) => count.name));
  const others = (status.constraints ?? []).map(nameOf).filter((name) => !found.has(name))
    .map((name) => ({ name, findings: 0, effective: {} }));
  const counts = [...data.constraints, ...others].map((count) => ({
    ...count, label: !stale.has(count.name) ? null : count.findings ? `${number(count.findings)} stale` : "unknown",
  }));
  if (counts.length === 0) return empty("The pool has no constraint, so nothing is audited.");
  return ranking(counts, few, constraintAddress,
    (name) => [name.slice(name.indexOf("/") + 1), " ", h("span", { class: "muted" }, name.split("/")[0])]);
}
