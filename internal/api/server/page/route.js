// The URL holds the whole state of a view: #/VIEW/PART/…?PARAMETERS.

import { queryOf } from "./api.js";

export function currentRoute() {
  const [, path, query] = /^#?\/?([^?]*)\??(.*)$/s.exec(location.hash);
  const [view, ...parts] = path.split("/").map(decode);
  return { view: view || "overview", parts, parameters: new URLSearchParams(query) };
}

function decode(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

export function addressOf(view, parameters = {}, ...parts) {
  return `#/${[view, ...parts].map(encodeURIComponent).join("/")}${queryOf(parameters)}`;
}

// constraintAddress takes KIND/NAME.
export function constraintAddress(name) {
  const [kind, ...rest] = name.split("/");
  return addressOf("constraint", {}, kind, rest.join("/"));
}

export const filterParameters = [
  "search", "constraint", "namespace", "kind", "action", "workload", "namespaceSelector", "scope", "error", "olderThan", "newerThan",
  "severity", "category", "owner", "exemption", "exempt",
];
export const pagingParameters = ["continue", "skipped", "total", "before"];

// valuesOf returns a list for each name.
export function valuesOf(parameters) {
  return Object.fromEntries([...parameters.keys()].map((name) => [name, parameters.getAll(name)]));
}

// withExempt takes a filter. The page leaves exempt findings out unless it is asked for them, and the API does not.
export function withExempt({ exempt = [], ...filter }) {
  const chosen = exempt[0] ?? (filter.exemption ? "any" : "false");
  return chosen === "any" ? filter : { ...filter, exempt: [chosen] };
}

// filterOf returns what the API takes as a filter. The URL has each box exactly as it was typed, even an empty one.
export function filterOf(parameters) {
  const split = (name, value) => (name === "namespace" ? value.split(/[\s,]+/) : [value.trim()]);
  return Object.fromEntries(Object.entries(valuesOf(parameters))
    .map(([name, values]) => [name, values.flatMap((value) => split(name, value)).filter(Boolean)])
    .filter(([name, values]) => values.length > 0 && !pagingParameters.includes(name)));
}
