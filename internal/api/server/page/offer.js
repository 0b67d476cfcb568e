// The Exemption that the page offers for a finding. The page never applies it.

import { h } from "./dom.js";
import { toYAML } from "./yaml.js";

const days = 30;

// exemptionFor covers all Pods of a workload, since their names change. Its reason is empty, which the cluster refuses.
function exemptionFor({ constraint, object, workload }) {
  const words = [constraint.name, object.namespace, (workload ?? object).name].join("-").toLowerCase().match(/[a-z0-9]+/g) ?? [];
  const expiresAt = `${new Date(Date.now() + days * 86_400_000).toISOString().slice(0, 10)}T00:00:00Z`;
  return {
    apiVersion: "shardkeeper.io/v1alpha1",
    kind: "Exemption",
    metadata: { name: words.join("-").slice(0, 200).replace(/-$/, "") },
    spec: {
      constraints: [{ kind: constraint.kind, name: constraint.name }],
      match: {
        kinds: [{ apiGroups: [object.group], kinds: [object.kind] }],
        ...(object.namespace && { namespaces: [object.namespace] }),
        name: workload && object.name.startsWith(`${workload.name}-`) ? `${workload.name}-*` : object.name,
      },
      reason: "",
      expiresAt,
    },
  };
}

export function exemptionOffer(finding) {
  const exemption = exemptionFor(finding);
  // Without HTTPS there is no clipboard, and the selection is left for the user to copy.
  const copy = ({ currentTarget }) => {
    const text = currentTarget.parentElement.querySelector("pre");
    getSelection().selectAllChildren(text);
    navigator.clipboard?.writeText(text.textContent).catch(() => {});
  };
  return h("details", { class: "offer", key: "offer" }, h("summary", null, "Exempt it for a while"),
    h("p", { class: "muted" }, "Fill in the reason, and apply this with kubectl or add it to the policy files.",
      exemption.spec.match.name.endsWith("*") && " The name also matches other workloads whose names begin the same way."),
    h("pre", { tabindex: 0 }, `${toYAML(exemption)}\n`),
    h("button", { type: "button", onclick: copy }, "Copy"));
}
