package source

import (
	"cmp"
	"encoding/json"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/shardkeeper/shardkeeper/internal/kube"
	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

// A Config can exclude every namespace from the audit, so only the one in Gatekeeper's namespace may be obeyed. If
// --gatekeeper-namespace is not given, that namespace depends on how far the source of the Configs can be trusted:
//
//   - in a cluster, it is the namespace of Gatekeeper's webhook, or else the default (chooseConfig);
//   - among the files that are being audited, it is the default (FromAuditedFiles);
//   - among policy files, which the user chose, it is the namespace of the only Config (left to package policy).

// gatekeeperWebhook is the name of the validating webhook in every distribution of Gatekeeper.
const gatekeeperWebhook = "validation.gatekeeper.sh"

// FromAuditedFiles picks the policies from among the objects that are being audited, and returns the options to compile them with.
func FromAuditedFiles(content manifest.Content, paths []string, options policy.Options) (*Snapshot, policy.Options) {
	options.GatekeeperNamespace = cmp.Or(options.GatekeeperNamespace, policy.DefaultNamespace)
	options.ExemptionsAreAudited = true
	return withoutProviders(pickPolicies(content, paths, options, finding.SeverityGap)), options
}

func webhookKind() object.Kind {
	return object.Kind{Group: admissionv1.GroupName, Version: "v1", Kind: "ValidatingWebhookConfiguration"}
}

// configTargets returns the Configs of the expected namespace, followed by what the pool may lack permission to read:
// the Configs of all namespaces, and the webhooks that show where Gatekeeper runs.
func configTargets(configs object.Resource, catalog object.Catalog, given string) []kube.Target {
	selected := []kube.Target{{Resource: configs, Namespace: cmp.Or(given, policy.DefaultNamespace)}, {Resource: configs}}
	if webhooks, served := catalog.Find(webhookKind()); served && given == "" {
		selected = append(selected, kube.Target{Resource: webhooks})
	}
	return selected
}

// chooseConfig replaces the lists of configTargets with one list of the Configs in Gatekeeper's namespace.
// It returns a problem for each Config that it ignores.
func chooseConfig(lists []kindList, given string) ([]kindList, []finding.Problem) {
	i := slices.IndexFunc(lists, func(l kindList) bool { return l.target.Namespace != "" })
	if i < 0 {
		return lists, nil
	}
	chosen, all, rest := lists[i], lists[i+1], lists[i+2:]
	var webhooks kindList
	if len(rest) > 0 && rest[0].target.Kind == webhookKind() {
		webhooks, rest = rest[0], rest[1:]
	}
	known := cmp.Or(given, webhookNamespace(webhooks.objects))
	if known != "" && known != chosen.target.Namespace {
		chosen = all
		chosen.objects = slices.DeleteFunc(slices.Clone(all.objects), func(o policyObject) bool { return o.Namespace != known })
	}
	// A temporary failure to read the webhooks must not drop a Config that was being obeyed.
	if !apierrors.IsForbidden(webhooks.err) {
		chosen.err = cmp.Or(chosen.err, webhooks.err)
	}

	namespace := cmp.Or(known, policy.DefaultNamespace)
	undecided := known == "" && !slices.ContainsFunc(chosen.objects, func(o policyObject) bool { return o.Name == policy.ConfigName })
	var problems []finding.Problem
	if undecided && chosen.err == nil && all.err != nil {
		problems = append(problems, finding.Note(finding.ReadFailed, finding.Kind("", "Config"),
			"only %s is searched for one: %v", namespace, all.err))
	}
	for _, o := range all.objects {
		subject := finding.Subject{Type: finding.SubjectObject, Kind: "Config", Name: o.String()}
		switch {
		case o.Namespace == namespace:
		case undecided && o.Name == policy.ConfigName:
			problems = append(problems, finding.Gap(finding.PolicyIgnored, subject,
				"ignored, with its exclusions and sync list: no webhook shows that Gatekeeper runs in %[1]s; "+
					"give --gatekeeper-namespace=%[1]s to obey it, or another namespace to pass over it", o.Namespace))
		default:
			problems = append(problems, finding.Note(finding.PolicyIgnored, subject,
				"ignored: Gatekeeper's namespace is %s (--gatekeeper-namespace)", namespace))
		}
	}
	return slices.Concat(lists[:i], []kindList{chosen}, rest), problems
}

// webhookNamespace returns the namespace of the Service behind Gatekeeper's webhooks, or "" if there is none or they disagree.
func webhookNamespace(configurations []policyObject) string {
	var namespaces []string
	for _, o := range configurations {
		var configuration admissionv1.ValidatingWebhookConfiguration
		if json.Unmarshal(o.Body, &configuration) != nil {
			continue
		}
		for _, webhook := range configuration.Webhooks {
			if service := webhook.ClientConfig.Service; webhook.Name == gatekeeperWebhook && service != nil {
				namespaces = append(namespaces, service.Namespace)
			}
		}
	}
	if len(slices.Compact(namespaces)) != 1 {
		return ""
	}
	return namespaces[0]
}
