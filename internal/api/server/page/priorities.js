// The overview's list of workloads to fix first.

import { h } from "./dom.js";
import { ago, badge, counted, firstFew, nameOf, number, panel, severityBadge, table } from "./parts.js";
import { nothing } from "./problems.js";
import { addressOf, constraintAddress } from "./route.js";

const [fewWorkloads, fewConstraints] = [5, 2];

export function fixFirst({ workloads, workloadCount }, complete) {
  const isRated = workloads.some((workload) => workload.severity);
  const columns = ["Severity.tight", "Workload.object", "What is wrong", "Findings.tight", "Open since.tight"].slice(isRated ? 0 : 1);
  const aside = `${workloads.length < workloadCount ? `${number(workloads.length)} of ` : ""}${counted(workloadCount, "workload")}`;
  return panel("Fix first", workloadCount > 0 && `${aside}, by ${isRated ? "severity" : "number of findings"}`,
    workloadCount === 0 ? nothing("open findings", complete) : firstFew(workloads, fewWorkloads, (some) => table(columns,
      some.map((item) => ({ key: JSON.stringify([item.namespace, item.workload]), cells: cells(item).slice(isRated ? 0 : 1) })))));
}

function cells({ namespace, workload, severity, owner, findings, firstSeen, constraints }) {
  const place = namespace ? { namespace } : { scope: "Cluster" };
  const href = addressOf("findings", { ...place, workload: nameOf(workload), sort: "severity" });
  return [
    severityBadge(severity) || badge("not rated", "none"),
    [
      h("span", { class: "over" }, workload.kind, namespace && ` in ${namespace}`),
      h("a", { href }, workload.name),
      owner && h("span", { class: "over" }, "owner: ", h("a", { href: addressOf("overview", { owner }) }, owner)),
    ],
    firstFew(constraints, fewConstraints, (some) => some.map(({ example }) => violation(example, severity))),
    h("a", { href }, counted(findings, "finding")),
    ago(firstSeen),
  ];
}

function violation({ constraint, severity, message, remediation, stale }, highest) {
  return h("div", { class: "violation", key: nameOf(constraint) },
    h("div", { class: "message" }, severity !== highest && severityBadge(severity), stale && badge("stale"),
      h("a", { href: constraintAddress(nameOf(constraint)) }, constraint.name), `: ${message}`),
    remediation && h("div", { class: "remediation" }, remediation));
}
