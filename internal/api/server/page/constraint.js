import { get } from "./api.js";
import { h } from "./dom.js";
import { badge, counted, empty, findingTable, heading, namespaceRanking, namespaceTotal, number, panel, tile } from "./parts.js";
import { noteList, nothing } from "./problems.js";
import { addressOf } from "./route.js";

const few = 8;

export const constraint = {
  title: ({ parts }) => parts.join("/"),

  async load({ parts }, signal) {
    const [detail, matches] = await Promise.all([
      get(`constraints/${parts.map(encodeURIComponent).join("/")}`, {}, signal),
      get("search", { constraint: parts.join("/"), limit: few }, signal),
    ]);
    return { ...detail, matches };
  },

  render({ parts }, _, data, complete) {
    const filter = { constraint: parts.join("/") };
    if (!data) return heading(filter.constraint);
    const { spec, matches } = data;
    const known = complete && !data.stale;
    return [
      heading(filter.constraint, actionsOf(spec).map((action) => badge(action)), data.stale && badge("stale"),
        h("span", { class: "spacer" }), h("a", { class: "button", href: addressOf("history", filter) }, "History")),
      h("p", { class: "description" }, data.title && h("strong", null, data.title, ". "),
        data.description.trim() || h("span", { class: "muted" }, "It has no description annotation.")),
      noteList(data.problems),
      h("div", { class: "tiles" }, tiles(data, filter)),
      h("div", { class: "columns" },
        panel("Definition", data.origin, definitions(data)),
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

function tiles({ failing, passing, violations, errors, cost, stale }, filter) {
  const verdicts = cost && cost.evaluations + cost.remembered;
  const share = passing !== null && passing + failing > 0 &&
    `${Math.floor((100 * passing) / (passing + failing))}% of ${number(passing + failing)} matched`;
  return [
    tile("Objects that fail", stale && failing === 0 ? "unknown" : number(failing),
      { href: addressOf("findings", filter), tone: "deny", note: counted(violations, "finding") }),
    tile("Objects that pass", passing === null ? "unknown" : number(passing),
      { tone: passing === null ? "" : "good", note: share || (passing === 0 && "it matches no object") }),
    errors > 0 && tile("Failed evaluations", number(errors),
      { href: addressOf("findings", { ...filter, error: "true" }), tone: "failed", note: "counted as findings" }),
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
  return [h("h3", null, title), value === undefined || value === null ? empty(otherwise) : h("pre", { tabindex: 0 }, toYAML(value, ""))];
}

// toYAML writes a value as YAML, with lists of plain values on one line.
function toYAML(value, indent) {
  const isNested = (item) =>
    item !== null && typeof item === "object" && (Array.isArray(item) ? item.some(isNested) : Object.keys(item).length > 0);
  if (!isNested(value)) return Array.isArray(value) ? `[${value.map((item) => JSON.stringify(item)).join(", ")}]` : JSON.stringify(value);
  const deeper = `${indent}  `;
  const lines = Array.isArray(value)
    ? value.map((item) => `- ${toYAML(item, deeper)}`)
    : Object.entries(value).map(([key, item]) => `${key}:${isNested(item) ? `\n${deeper}` : " "}${toYAML(item, deeper)}`);
  return lines.join(`\n${indent}`);
}
