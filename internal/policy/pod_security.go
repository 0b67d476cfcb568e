package policy

import (
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/policy/podsecurity"
	"github.com/shardkeeper/shardkeeper/internal/policy/triage"
)

// PodSecurityDocuments returns a document for each level, unless the setting is off. As documents, the levels reach
// workers, previews and the API like any other policy. No cluster holds them.
func PodSecurityDocuments(setting string) (documents []manifest.Document) {
	if setting == "" || setting == podsecurity.Off {
		return nil
	}
	for _, level := range []string{podsecurity.Baseline, podsecurity.Restricted} {
		description := "Pods and Pod templates must meet the " + level + " level of Kubernetes' Pod Security Standards"
		if level != setting {
			description += ", where their namespace's labels name it"
		}
		o := &unstructured.Unstructured{Object: map[string]any{
			"apiVersion": triage.Group + "/" + triage.Version, "kind": podsecurity.Kind, "spec": map[string]any{"podSecurity": setting},
		}}
		o.SetName(level)
		// Baseline rules out the known ways to escalate privileges. Restricted adds hardening.
		severity := map[string]finding.Severity{podsecurity.Baseline: finding.High, podsecurity.Restricted: finding.Medium}[level]
		o.SetAnnotations(map[string]string{
			"description":             description + ".",
			triage.SeverityAnnotation: string(severity),
			triage.CategoryAnnotation: "Pod Security Standards",
			triage.RemediationAnnotation: "Change the fields that the message names, in the workload's Pod template. " +
				"See https://kubernetes.io/docs/concepts/security/pod-security-standards/#" + level,
		})
		documents = append(documents, manifest.Document{Origin: "--pod-security", Object: o})
	}
	return documents
}

// PodSecuritySetting returns the value of --pod-security that some documents stand for.
func PodSecuritySetting(documents ...manifest.Document) string {
	for _, d := range documents {
		if roleOfDocument(d) == RolePodSecurity {
			setting, _, _ := unstructured.NestedString(d.Object.Object, "spec", "podSecurity")
			return setting
		}
	}
	return podsecurity.Off
}

func (c *Compiler) addPodSecurity(set *Set, document manifest.Document, options Options) {
	next, setting := c.newNativeConstraint(document, options), PodSecuritySetting(document)
	standard, err := podsecurity.New(next.Name, setting, options.Environment.Version)
	if next.Err = err; err != nil {
		set.gap(finding.PolicyInvalid, document, "not evaluated: %v", err)
	} else {
		next.setNativePolicy(standard, finding.Warn)
		next.Version = fingerprint(next.Key, setting, options.Environment.Version, options.NoShortcuts)
		next.codeVersion = next.Version
	}
	c.addNative(set, document, next, options)
}
