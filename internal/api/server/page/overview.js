import { get } from "./api.js";
import { totalOf, trendChart } from "./chart.js";
import { h } from "./dom.js";
import { choice, scopeBar, suggest } from "./filters.js";
import {
  counted, effectiveActions, empty, heading, moment, nameOf, namespaceRanking, namespaceTotal, number, panel, ranking, severities,
  severityBadge, span, table, tile,
} from "./parts.js";
import { fixFirst } from "./priorities.js";
import { isGap, namesNothing, noteList, nothing, problemList } from "./problems.js";
import { addressOf, constraintAddress, filterOf } from "./route.js";

const few = 10;
// With more findings than this, the slower requests are repeated only every slowInterval.
const [manyFindings, slowInterval] = [20_000, 15_000];

export const overview = {
  title: () => "Overview",
  parameters: ["owner", "namespace", "since"],

  async load({ parameters }, signal, last) {
    const { since, ...filter } = filterOf(parameters);
    const isFresh = last?.total > manyFindings && last.query === String(parameters) && Date.now() - last.slowAt < slowInterval;
    const [matches, trend, priorities] = await Promise.all([
      get("search", { ...filter, exempt: "false", limit: 1 }, signal),
      isFresh ? last.trend : get("trend", { ...filter, since }, signal),
      isFresh ? last.priorities : get("priorities", filter, signal),
    ]);
    suggest(matches);
    return { ...matches, trend, priorities, filter, query: String(parameters), slowAt: isFresh ? last.slowAt : Date.now() };
  },

  render(route, status, data, complete) {
    const notes = status.problems.filter((problem) => !isGap(problem) && !status.viewer);
    const top = [
      heading("Overview", h("span", { class: "spacer" }),
        scopeBar(route, choice("Trend since", "since", ["1h", "24h", "7d", "30d"], "90d"))),
      data && noteList(data.problems),
    ];
    if (data?.total === 0 && namesNothing(data.problems)) return top;
    return [
      top,
      h("div", { class: "tiles" }, tiles(status, data, complete)),
      data && panels(status, data, complete),
      notes.length > 0 && panel("Notes", "these leave the audit complete", problemList(notes, 3)),
    ];
  },
};

function panels(status, data, complete) {
  const { filter } = data;
  const isOwned = data.owners.some(({ name }) => name !== "none");
  return [
    fixFirst(data.priorities, complete),
    panel("Trend", "open findings, by severity", trendChart(data.trend.points, Date.parse(status.asOf) || Date.now())),
    h("div", { class: "columns", key: "rankings" },
      panel("By constraint", `${counted(status.constraints?.length ?? 0, "constraint")}, coloured by action`,
        byConstraint(status, data)),
      panel("By namespace", namespaceTotal(data),
        data.total ? namespaceRanking(data.namespaces, few, filter) : nothing("findings", complete))),
    h("div", { class: "columns", key: "progress" },
      panel("By severity", "a fix is a violation that a whole workload has lost", bySeverity(data)),
      isOwned && panel("By owner", `${number(data.ownerCount)} with findings`,
        ranking(data.owners, few, (owner) => addressOf("overview", { ...filter, owner }),
          (name) => (name === "none" ? "(no owner)" : name)))),
  ];
}

function tiles(status, data, complete) {
  const total = data?.total ?? (status.violations === null ? null : status.violations - (status.exempt ?? 0));
  const caveat = !complete && "incomplete";
  const link = (more) => addressOf("findings", { ...data?.filter, ...more });
  const actionTile = (action, n, note) => tile(action, number(n ?? 0), { href: link({ action }), tone: action, note: caveat || note });
  const isWhole = Object.keys(data?.filter ?? {}).length === 0;
  const exempt = isWhole ? status.exempt : data.trend.points.at(-1)?.exempt;
  return [
    tile("Findings", total === null ? "not ready" : number(total), { href: link(), note: caveat || (data && change(data)) }),
    data && effectiveActions.map((action) => actionTile(action, data.effective[action])),
    data?.actions.scoped > 0 && actionTile("scoped", data.actions.scoped, "also in each of their actions"),
    isWhole && status.errors > 0 && tile("Failed evaluations", number(status.errors),
      { href: link({ error: "true" }), tone: "failed", note: "counted as findings" }),
    exempt > 0 && tile("Exempt", number(exempt), { href: link({ exempt: "true" }), note: "not counted as findings" }),
    data && fixTile(Object.values(data.trend.fixes)),
    isWhole && !status.viewer && objectsTile(status),
  ];
}

function fixTile(fixes) {
  const count = fixes.reduce((sum, { count }) => sum + count, 0);
  const seconds = fixes.reduce((sum, { count, meanSeconds }) => sum + count * meanSeconds, 0);
  return count > 0 && tile("Time to fix", span(seconds / count), { note: `the mean of ${number(count)} fixed` });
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
  return `${difference === 0 ? "no change" : (difference > 0 ? "+" : "−") + number(Math.abs(difference))} since ${moment(first.time)}`;
}

function bySeverity({ severities: open, trend: { fixes }, filter }) {
  const rows = [...severities, "none"].flatMap((severity) => {
    const [count, fixed] = [open.find(({ name }) => name === severity)?.findings ?? 0, fixes[severity]];
    return count === 0 && !fixed ? [] : {
      key: severity,
      cells: [
        severityBadge(severity === "none" ? null : severity) || "not rated",
        h("a", { href: addressOf("findings", { ...filter, severity, sort: "age" }) }, number(count)),
        number(fixed?.count ?? 0), fixed ? span(fixed.meanSeconds) : "–",
      ],
    };
  });
  return rows.length === 0 ? empty("Nothing is open, and nothing was fixed in this time.")
    : table(["Severity", "Open.number", "Fixed.number", "Mean time to fix.number"], rows);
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
  const addressFor = (constraint) =>
    (Object.keys(data.filter).length === 0 ? constraintAddress(constraint) : addressOf("findings", { ...data.filter, constraint }));
  return ranking(counts, few, addressFor,
    (name) => [name.slice(name.indexOf("/") + 1), " ", h("span", { class: "muted" }, name.split("/")[0])]);
}
