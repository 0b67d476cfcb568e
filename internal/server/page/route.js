// The address holds all that a view shows: #/VIEW/PART/…?PARAMETERS.

import { queryOf } from "./api.js";

export function currentRoute() {
  const [, path, query] = /^#?\/?([^?]*)\??(.*)$/s.exec(location.hash);
  const [view, ...parts] = path.split("/").map(decode);
  return { view: view || "overview", parts, parameters: Object.fromEntries(new URLSearchParams(query)) };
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

// filterOf picks what the API takes as a filter.
export function filterOf({ search, constraint, namespace, kind, action }) {
  return { search, constraint, namespace, kind, action };
}
