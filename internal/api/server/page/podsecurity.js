import { get } from "./api.js";
import { h } from "./dom.js";
import { badge, empty, firstFew, heading, nameOf, number, panel, table, tile } from "./parts.js";
import { isGap, noteList } from "./problems.js";
import { addressOf } from "./route.js";

const constraint = "PodSecurity/restricted";
const tones = { privileged: "deny", baseline: "warn", restricted: "good" };
const levels = Object.keys(tones);
const [fewNamespaces, fewWorkloads] = [200, 3];

export const podSecurity = {
  title: () => "Pod Security",
  load: (_, signal) => get("pod-security", {}, signal),

  render(_, __, data) {
    if (!data) return heading("Pod Security");
    const at = (level) => data.namespaces.filter((namespace) => namespace.level === level);
    // The namespaces that can be tightened today come first, and then those that are closest to it.
    const rows = data.namespaces.toSorted((a, b) => canTighten(b) - canTighten(a) || !a.next - !b.next || a.blockerCount - b.blockerCount);
    const ownGaps = data.problems.filter((problem) => isGap(problem) && problem.code === "Excluded");
    return [
      heading("Pod Security", data.stale && badge("stale")),
      h("p", { class: "description" }, "The strictest level of the Pod Security Standards that every Pod and Pod template in a namespace ",
        "meets today. To enforce it, set the namespace's label ", h("code", null, "pod-security.kubernetes.io/enforce"), "."),
      noteList(data.problems.filter((problem) => problem.code === "Forbidden")),
      ownGaps.length > 0 && h("div", { class: "notice" }, ownGaps.map((gap) => h("p", null, `${gap.subject}: ${gap.message}`))),
      h("div", { class: "tiles" }, levels.toReversed().map((level) =>
        tile(level === "privileged" ? "Could enforce neither" : `Could enforce ${level}`, number(at(level).length),
          { tone: data.stale ? "" : tones[level], note: data.stale ? "among what was examined" : "namespaces" }))),
      panel("Namespaces", number(rows.length), rows.length === 0 ? empty("No namespaces.") : firstFew(rows, fewNamespaces, (some) =>
        table(["Namespace", "Enforces.tight", "Could enforce.tight", "What blocks the next level"],
          some.map((namespace) => ({ key: namespace.name, cells: cells(namespace, data.stale) }))))),
    ];
  },
};

const canTighten = ({ enforced, level }) => levels.indexOf(level) > Math.max(0, levels.indexOf(enforced));

function cells({ name, enforced, level, next, blockers, blockerCount }, stale) {
  const filter = { constraint, namespace: name };
  const line = (blocker) => h("div", { key: nameOf(blocker) },
    h("a", { href: addressOf("findings", { ...filter, workload: nameOf(blocker) }) }, nameOf(blocker)),
    " ", h("span", { class: "muted" }, blocker.checks.join(", ")));
  return [
    h("a", { href: addressOf("findings", filter) }, name),
    enforced || h("span", { class: "muted" }, "no label"),
    stale && level !== "privileged" ? badge(`at most ${level}`, "stale") : badge(level, tones[level]),
    next && [
      firstFew(blockers, fewWorkloads, (some) => some.map(line)),
      blockerCount > blockers.length && h("a", { href: addressOf("findings", filter) }, `${number(blockerCount)} workloads in all`),
    ],
  ];
}
