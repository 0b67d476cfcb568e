// The filter bars of the views. Each edit goes into the URL at once, and each control shows the value in
// the URL, so the two cannot differ.

import { get } from "./api.js";
import { h } from "./dom.js";
import { go } from "./navigation.js";
import { actions, nameOf, severities } from "./parts.js";
import { addressOf, currentRoute, valuesOf } from "./route.js";

const suggestionsTTL = 30_000;
const ages = ["1h", "24h", "7d", "30d"];

// seen has the suggestions for each list of a search's result: every name that has had findings, under any filter.
const seen = { namespaces: new Set(), owners: new Set(), categories: new Set(), kinds: new Set() };
let askedAt = 0;

export function suggest(matches) {
  for (const [list, names] of Object.entries(seen)) {
    for (const { name } of matches[list] ?? []) if (name) names.add(name);
  }
}

const suggestions = (list) => datalist(list, [...seen[list]].sort());

// refreshSuggestions runs in the background. It ignores a failure, since the view's own request will show the same one.
export function refreshSuggestions() {
  if (Date.now() - askedAt < suggestionsTTL) return;
  askedAt = Date.now();
  get("search", { limit: 1 }).then(suggest, () => {});
}

// apply writes the form's values to the URL, which returns to the first page.
function apply(form, isTyping, edit) {
  const values = valuesOf(new FormData(form));
  edit?.(values);
  go(addressOf(currentRoute().view, values), isTyping);
}

// choice takes options as values, or as [value, text]. A value in the URL that is not among them becomes an option.
export function choice(label, name, options, any = "All") {
  const onchange = ({ target }) => apply(target.form, false);
  const texts = new Map([["", any], ...options.map((option) => (Array.isArray(option) ? option : [option, option]))]);
  const textOf = (value) => texts.get(value) ?? value;
  const control = (chosen) => h("select", { name, onchange, "aria-label": label },
    [...new Set([...texts.keys(), chosen])].map((value) => h("option", { key: value, value, selected: value === chosen }, textOf(value))));
  return { label, name, control, textOf };
}

function box(label, name, placeholder, attributes) {
  const oninput = ({ target }) => apply(target.form, true);
  const control = (value) => h("input", {
    type: "search", name, value, placeholder, autocomplete: "off", spellcheck: "false", oninput, "aria-label": label, ...attributes,
  });
  return { label, name, control, textOf: (value) => value };
}

const repeatable = (filter) => ({ ...filter, isRepeatable: true });

// field has one control for each value in the URL.
function field({ label, name, control, isRepeatable }, parameters) {
  const values = parameters.has(name) ? parameters.getAll(name) : [""];
  const button = (text, title, edit) => {
    const onclick = ({ currentTarget: { form } }) => {
      apply(form, false, (all) => edit(all[name]));
      [...form.querySelectorAll(`[name=${name}]`)].at(-1).focus();
    };
    return h("button", { type: "button", key: text, title, "aria-label": title, onclick }, text);
  };
  return h("div", { class: "field", key: name }, h("span", { "aria-hidden": "true" }, label),
    values.map((value, i) => h("div", { key: i }, control(value),
      i > 0 ? button("×", `Remove this ${name}`, (all) => all.splice(i, 1))
        : isRepeatable && value && button("+", `Add another ${name}`, (all) => all.push("")))));
}

const datalist = (id, values) => h("datalist", { id, key: id }, values.map((value) => h("option", { key: value, value })));

const namespaceBox = () => repeatable(box("Namespace", "namespace", "All", { list: "namespaces" }));
// ownerBox is left out where no finding has an owner.
const ownerBox = (parameters) => ([...seen.owners].some((name) => name !== "none") || parameters.has("owner")
  ? [repeatable(box("Owner", "owner", "All", { list: "owners" }))] : []);

// scopeBar narrows the overview to a team.
export function scopeBar({ parameters }, ...own) {
  return h("form", { class: "fields scope", key: "scope", onsubmit: (event) => event.preventDefault() },
    [...ownerBox(parameters), namespaceBox(), ...own].map((filter) => field(filter, parameters)),
    suggestions("namespaces"), suggestions("owners"));
}

// filterBar shows the common filters, followed by the view's own.
export function filterBar({ view, parameters }, status, ...own) {
  const kinds = (status.viewer ? [...seen.kinds] : (status.kinds ?? []).filter((kind) => kind.audited).map((kind) => kind.kind)).sort();
  const common = [
    box("Search", "search", 'Words, or a "phrase"', { "aria-keyshortcuts": "/" }),
    repeatable(choice("Constraint", "constraint", (status.constraints ?? []).map(nameOf))),
    namespaceBox(),
    ...ownerBox(parameters),
    repeatable(choice("Severity", "severity", [...severities, ["none", "not rated"]])),
    repeatable(choice("Kind", "kind", kinds)),
    repeatable(choice("Action", "action", actions)),
  ];
  const more = [
    repeatable(box("Workload", "workload", "Deployment/web")),
    repeatable(choice("Category", "category", [...seen.categories].sort())),
    choice("Exempt findings", "exempt", [["true", "Only these"], ["any", "Included"]],
      parameters.get("exemption") ? "Included" : "Left out"),
    repeatable(box("Exemption", "exemption", "Its name")),
    box("Namespace labels", "namespaceSelector", "team=shop"),
    choice("Scope", "scope", [["Cluster", "Cluster-scoped"], "Namespaced"]),
    choice("Failed evaluations", "error", [["true", "Only these"], ["false", "Left out"]], "Included"),
    box("Older than", "olderThan", "7d", { list: "ages" }),
    box("Newer than", "newerThan", "90m", { list: "ages" }),
  ];
  const inForce = more.flatMap(({ label, name, textOf }) =>
    parameters.getAll(name).filter(Boolean).map((value) => `${label}: ${textOf(value)}`));
  return h("form", { class: "filters", role: "search", key: "filters", onsubmit: (event) => event.preventDefault() },
    h("div", { class: "fields" }, [...common, ...own].map((filter) => field(filter, parameters)),
      parameters.size > 0 && h("a", { class: "button", href: addressOf(view) }, "Clear")),
    h("details", { open: inForce.length > 0 },
      h("summary", null, "More filters", inForce.length > 0 && h("strong", null, ` · ${inForce.join(" · ")}`)),
      h("div", { class: "fields" }, more.map((filter) => field(filter, parameters)))),
    suggestions("namespaces"), suggestions("owners"), datalist("ages", ages));
}
