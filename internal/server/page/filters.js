// The bar that narrows findings and history.

import { h } from "./dom.js";
import { actions, nameOf } from "./parts.js";
import { addressOf, currentRoute, filterOf } from "./route.js";

const typingPause = 200;
let typing;

// narrow starts again at the first page. Typing replaces the address, so that Back does not undo each letter.
function narrow(form, replace) {
  clearTimeout(typing);
  if (!form.isConnected) return;
  const values = [...new FormData(form)].map(([name, value]) => [name, value.trim()]);
  location[replace ? "replace" : "assign"](addressOf(currentRoute().view, Object.fromEntries(values)));
}

// choice keeps a value from the address that is none of the options.
export function choice(label, name, value, options, any = "All") {
  const all = [...new Set(["", ...options, value ?? ""])];
  return h("label", { key: name }, label,
    h("select", { name, onchange: (event) => narrow(event.target.form, false) },
      all.map((option) => h("option", { key: option, value: option, selected: option === (value ?? "") }, option || any))));
}

function field(label, name, value, attributes) {
  const oninput = ({ target }) => {
    clearTimeout(typing);
    typing = setTimeout(() => narrow(target.form, true), typingPause);
  };
  return h("label", { key: name, class: name }, label,
    h("input", { type: "search", name, value: value ?? "", autocomplete: "off", spellcheck: "false", oninput, ...attributes }));
}

export function filterBar({ view, parameters }, status, namespaces, ...more) {
  const kinds = (status.kinds ?? []).filter((kind) => kind.audited).map((kind) => kind.kind).sort();
  const onsubmit = (event) => event.preventDefault();
  return h("form", { class: "filters", role: "search", key: "filters", onsubmit },
    field("Search", "search", parameters.search, { placeholder: "Words in a message or a name", "aria-keyshortcuts": "/" }),
    choice("Constraint", "constraint", parameters.constraint, (status.constraints ?? []).map(nameOf)),
    field("Namespace", "namespace", parameters.namespace, { placeholder: "All", list: "namespaces" }),
    h("datalist", { id: "namespaces" }, namespaces.filter(Boolean).sort().map((value) => h("option", { value }))),
    choice("Kind", "kind", parameters.kind, kinds),
    choice("Action", "action", parameters.action, actions),
    more,
    Object.values(filterOf(parameters)).some(Boolean) && h("a", { class: "button", href: addressOf(view) }, "Clear"));
}
