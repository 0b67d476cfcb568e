// The filter bar of the findings and history views. Each edit goes into the URL at once, and each control shows the value in
// the URL, so the two cannot differ.

import { get } from "./api.js";
import { h } from "./dom.js";
import { go } from "./navigation.js";
import { actions, nameOf } from "./parts.js";
import { addressOf, currentRoute, valuesOf } from "./route.js";

const suggestionsTTL = 30_000;
const ages = ["1h", "24h", "7d", "30d"];

// namespaces has the suggestions for the namespace box: every namespace that has been seen with findings, under any filter.
const namespaces = { names: new Set(), askedAt: 0 };

export function suggestNamespaces(counts) {
  for (const { name } of counts) if (name) namespaces.names.add(name);
}

// refreshSuggestions runs in the background. It ignores a failure, since the view's own request will show the same one.
export function refreshSuggestions() {
  if (Date.now() - namespaces.askedAt < suggestionsTTL) return;
  namespaces.askedAt = Date.now();
  get("search", { limit: 1 }).then((matches) => suggestNamespaces(matches.namespaces), () => {});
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

// filterBar shows the common filters, followed by the view's own.
export function filterBar({ view, parameters }, status, ...own) {
  const kinds = (status.kinds ?? []).filter((kind) => kind.audited).map((kind) => kind.kind).sort();
  const common = [
    box("Search", "search", 'Words, or a "phrase"', { "aria-keyshortcuts": "/" }),
    repeatable(choice("Constraint", "constraint", (status.constraints ?? []).map(nameOf))),
    repeatable(box("Namespace", "namespace", "All", { list: "namespaces" })),
    repeatable(choice("Kind", "kind", kinds)),
    repeatable(choice("Action", "action", actions)),
  ];
  const more = [
    repeatable(box("Workload", "workload", "Deployment/web")),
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
    datalist("namespaces", [...namespaces.names].sort()), datalist("ages", ages));
}
