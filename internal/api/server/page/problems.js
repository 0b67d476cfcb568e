// Gaps, notes and failures.

import { h } from "./dom.js";
import { counted, empty, firstFew } from "./parts.js";

export const isGap = (problem) => problem.severity === "gap";
const isNotFound = (problem) => problem.code === "NotFound";
const isForbidden = (problem) => problem.code === "Forbidden" && isGap(problem);

// namesNothing is true if a filter names something that does not exist or may not be listed, so that a count of zero would mislead.
export const namesNothing = (problems) => problems.some(isNotFound) || problems.some(isForbidden);

export function alarm(key, title, ...content) {
  return h("section", { class: "alarm", key, id: key }, h("h2", null, title), content);
}

export function gapAlarm(key, title, gaps, consequence) {
  return alarm(key, title, h("p", null, consequence), problemList(gaps, 5));
}

// problemList keeps the order. Problems with the same message share a line, so that they do not crowd out the rest.
export function problemList(problems, few = Infinity) {
  const line = ([message, group]) => {
    const subjects = [...new Set(group.map((problem) => problem.subject))];
    const rest = subjects.splice(5);
    return h("li", { key: message }, h("strong", null, subjects.join(", ")), " ", message,
      rest.length > 0 && h("details", null, h("summary", null, `The same for ${counted(rest.length, "other")}`), rest.join(", ")));
  };
  return firstFew([...Map.groupBy(problems, (problem) => problem.message)], few, (some) => h("ul", { class: "problems" }, some.map(line)));
}

export function noteList(problems) {
  const unknown = problems.filter(isNotFound);
  const notes = problems.filter((problem) => !isGap(problem) && !isNotFound(problem));
  return [
    unknown.length > 0 && h("section", { class: "alarm", key: "unknown", id: "unknown", role: "alert" },
      unknown.map((problem) => h("h2", null, `${problem.message}: ${problem.subject}`)),
      h("p", null, "Check the spelling. A lack of findings under this name is not an all-clear.")),
    notes.length > 0 && h("div", { class: "notice", key: "notes" }, problemList(notes)),
  ];
}

// nothing says "No findings." or the like, with a warning if the coverage is incomplete.
export function nothing(what, complete) {
  return empty(complete ? `No ${what}.` : `No ${what} among what could be examined. Coverage is incomplete, so there may be some.`);
}
