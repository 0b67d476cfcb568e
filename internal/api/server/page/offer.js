// The text that the page offers to copy for a finding: an Exemption, and a command. The page never applies or runs either.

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
  return offer("Exempt it for a while", `${toYAML(exemption)}\n`,
    "Fill in the reason, and apply this with kubectl or add it to the policy files.",
    exemption.spec.match.name.endsWith("*") && " The name also matches other workloads whose names begin the same way.");
}

// explainOffer is false for a name that a shell would interpret, as that of a Role can be.
export function explainOffer({ constraint, object }) {
  const words = [
    "shardkeeper", "explain", `${object.kind}${object.group && `.${object.group}`}/${object.name}`,
    ...(object.namespace ? ["-n", object.namespace] : []), "--constraint", `${constraint.kind}/${constraint.name}`,
  ];
  return words.every((word) => /^[\w.:/-]+$/.test(word)) && offer("Find out why", words.join(" "),
    "This shows the values that the policy read. It uses your own credentials. Add the pool's --policies or --pod-security, if it has any.");
}

function offer(summary, text, ...hint) {
  // Without HTTPS there is no clipboard, and the selection is left for the user to copy.
  const copy = ({ currentTarget }) => {
    const shown = currentTarget.parentElement.querySelector("pre");
    getSelection().selectAllChildren(shown);
    navigator.clipboard?.writeText(shown.textContent).catch(() => {});
  };
  return h("details", { class: "offer", key: summary }, h("summary", null, summary), h("p", { class: "muted" }, hint),
    h("pre", { tabindex: 0 }, text), h("button", { type: "button", onclick: copy }, "Copy"));
}
