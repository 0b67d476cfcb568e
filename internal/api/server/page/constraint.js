import { get } from "./api.js";
import { h } from "./dom.js";
import {
  badge, counted, empty, findingTable, heading, namespaceRanking, namespaceTotal, number, panel, severityBadge, tile,
} from "./parts.js";
import { noteList, nothing } from "./problems.js";
import { addressOf } from "./route.js";
import { toYAML } from "./yaml.js";

const few = 8;

export const constraint = {
  title: ({ parts }) => parts.join("/"),

  async load({ parts }, signal) {
    const [detail, matches] = await Promise.all([
      get(`constraints/${parts.map(encodeURIComponent).join("/")}`, {}, signal),
      get("search", { constraint: parts.join("/"), exempt: "false", limit: few }, signal),
    ]);
    return { ...detail, matches };
  },

  render({ parts }, { viewer }, data, complete) {
    const filter = { constraint: parts.join("/") };
    if (!data) return heading(filter.constraint);
    const { spec, matches } = data;
    const known = complete && !data.stale;
    return [
      heading(filter.constraint, severityBadge(data.severity), !viewer && actionsOf(spec).map((action) => badge(action)),
        data.category && h("a", { href: addressOf("findings", { category: data.category }) }, data.category), data.stale && badge("stale"),
        h("span", { class: "spacer" }), h("a", { class: "button", href: addressOf("history", filter) }, "History")),
      h("p", { class: "description" }, data.title && h("strong", null, data.title, ". "),
        data.description.trim() || h("span", { class: "muted" }, "It has no description annotation.")),
      data.remediation && h("p", { class: "remediation" }, data.remediation),
      noteList(viewer ? matches.problems : data.problems),
      h("div", { class: "tiles" }, tiles(data, filter), !viewer && poolTiles(data)),
      h("div", { class: "columns" },
        !viewer && panel("Definition", data.origin, definitions(data)),
        panel("By namespace", namespaceTotal(matches),
          matches.total ? namespaceRanking(matches.namespaces, few, filter) : nothing("findings", known))),
      matches.total > 0 && panel("Findings", h("a", { href: addressOf("findings", filter) }, `all ${number(matches.total)}`),
        findingTable(matches.items)),
    ];
  },
};

// actionsOf returns none for Pod Security, where each namespace's labels choose the action.
function actionsOf(spec) {
  if (spec?.podSecurity) return [];
  if (!spec?.policyName) return [String(spec?.enforcementAction ?? "deny")];
  const given = [spec.validationActions].flat();
  return Object.entries({ Deny: "deny", Warn: "warn", Audit: "dryrun" }).find(([name]) => given.includes(name))?.slice(1) ?? [];
}

function definitions({ spec, policySpec }) {
  if (spec?.podSecurity) return h("p", null, h("a", { href: addressOf("pod-security") }, "See what each namespace could enforce"));
  if (spec?.policyName) return [definition("Binding", spec), definition("Policy", policySpec, "There is no such policy.")];
  return [
    definition("Parameters", spec?.parameters, "None."),
    definition("Match", spec?.match, "Every object."),
    spec?.scopedEnforcementActions && definition("Scoped actions", spec.scopedEnforcementActions),
  ];
}

function tiles({ failing, violations, errors, exempt, stale }, filter) {
  const link = (more) => addressOf("findings", { ...filter, ...more });
  return [
    tile("Objects that fail", stale && failing === 0 ? "unknown" : number(failing),
      { href: link(), tone: "deny", note: counted(violations, "finding") }),
    exempt > 0 && tile("Exempt", number(exempt), { href: link({ exempt: "true" }), note: "of those findings" }),
    errors > 0 && tile("Failed evaluations", number(errors),
      { href: link({ error: "true" }), tone: "failed", note: "counted as findings" }),
  ];
}

// poolTiles are about the whole cluster, so a viewer does not get them.
function poolTiles({ failing, passing, cost }) {
  const verdicts = cost && cost.evaluations + cost.remembered;
  const share = passing !== null && passing + failing > 0 &&
    `${Math.floor((100 * passing) / (passing + failing))}% of ${number(passing + failing)} matched`;
  return [
    tile("Objects that pass", passing === null ? "unknown" : number(passing),
      { tone: passing === null ? "" : "good", note: share || (passing === 0 && "it matches no object") }),
    tile("Time spent", cost ? duration(cost.seconds) : "unknown", { note: "since the workers started" }),
    cost && tile("Evaluations", number(cost.evaluations),
      { note: cost.evaluations > 0 && `${duration(cost.seconds / cost.evaluations)} each` }),
    verdicts > 0 && tile("Remembered", `${Math.floor((100 * cost.remembered) / verdicts)}%`,
      { note: `of ${counted(verdicts, "verdict")}` }),
  ];
}

function duration(seconds) {
  const [scale, unit] = seconds >= 1 ? [1, "s"] : seconds >= 1e-3 ? [1e3, "ms"] : [1e6, "µs"];
  return `${number(Number((seconds * scale).toPrecision(3)))} ${unit}`;
}

function definition(title, value, otherwise) {
  return [h("h3", null, title), value === undefined || value === null ? empty(otherwise) : h("pre", { tabindex: 0 }, toYAML(value))];
}
