package source

import (
	"cmp"
	"encoding/json"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/shardkeeper/shardkeeper/internal/kube"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

// gatekeeperWebhook has this name in every distribution.
const gatekeeperWebhook = "validation.gatekeeper.sh"

func webhookKind() object.Kind {
	return object.Kind{Group: admissionv1.GroupName, Version: "v1", Kind: "ValidatingWebhookConfiguration"}
}

// configTargets returns the Configs of the expected namespace, and then what a role need not be allowed to read:
// those of all namespaces, and the webhooks that tell where Gatekeeper runs.
func configTargets(configs object.Resource, catalog object.Catalog, given string) []kube.Target {
	selected := []kube.Target{{Resource: configs, Namespace: cmp.Or(given, policy.DefaultNamespace)}, {Resource: configs}}
	if webhooks, served := catalog.Find(webhookKind()); served && given == "" {
		selected = append(selected, kube.Target{Resource: webhooks})
	}
	return selected
}

// chooseConfig replaces the readings of configTargets with one that holds the Configs of Gatekeeper's namespace.
// A Config elsewhere is never obeyed: its author could exclude every namespace from the audit.
func chooseConfig(lists []kindList, given string) ([]kindList, []finding.Problem) {
	i := slices.IndexFunc(lists, func(r kindList) bool { return r.target.Namespace != "" })
	if i < 0 {
		return lists, nil
	}
	chosen, all, webhooks, end := lists[i], lists[i+1], kindList{}, i+2
	if end < len(lists) && lists[end].target.Kind == webhookKind() {
		webhooks, end = lists[end], end+1
	}
	known := cmp.Or(given, webhookNamespace(webhooks.objects))
	if known != "" && known != chosen.target.Namespace {
		chosen = all
		chosen.objects = slices.DeleteFunc(slices.Clone(all.objects), func(o policyObject) bool { return o.Namespace != known })
	}
	// A passing failure to read the webhooks must not drop a Config that was obeyed.
	if !apierrors.IsForbidden(webhooks.err) {
		chosen.err = cmp.Or(chosen.err, webhooks.err)
	}

	namespace := cmp.Or(known, policy.DefaultNamespace)
	undecided := known == "" && !slices.ContainsFunc(chosen.objects, func(o policyObject) bool { return o.Name == policy.ConfigName })
	var problems []finding.Problem
	if undecided && chosen.err == nil && all.err != nil {
		problems = append(problems, finding.Note(finding.ReadFailed, finding.Kind("", "Config"), "only %s is searched for one: %v", namespace, all.err))
	}
	for _, o := range all.objects {
		subject := finding.Subject{Type: finding.SubjectObject, Kind: "Config", Name: o.Key.String()}
		switch {
		case o.Namespace == namespace:
		case undecided && o.Name == policy.ConfigName:
			problems = append(problems, finding.Gap(finding.PolicyIgnored, subject,
				"ignored, with its exclusions and sync list: no webhook shows that Gatekeeper runs in %[1]s; "+
					"give --gatekeeper-namespace=%[1]s to obey it, or another namespace to pass over it", o.Namespace))
		default:
			problems = append(problems, finding.Note(finding.PolicyIgnored, subject, "ignored: Gatekeeper's namespace is %s (--gatekeeper-namespace)", namespace))
		}
	}
	return slices.Concat(lists[:i], []kindList{chosen}, lists[end:]), problems
}

// webhookNamespace is empty unless Gatekeeper's webhooks agree on the namespace of their Service.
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
	if namespaces = slices.Compact(namespaces); len(namespaces) != 1 {
		return ""
	}
	return namespaces[0]
}
