package triage

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

// Our annotations on a policy.
const (
	SeverityAnnotation    = Group + "/severity"
	CategoryAnnotation    = Group + "/category"
	RemediationAnnotation = Group + "/remediation"
)

// These limits cut text that is repeated in each finding.
const (
	maxNameBytes        = 256
	maxRemediationBytes = 2048
)

// GuidanceOf reads a policy's annotations: ours, or else Kyverno's, or else Open Cluster Management's.
// The error is about a severity that it has left out.
func GuidanceOf(annotations map[string]string) (g finding.Guidance, err error) {
	first := func(keys ...string) (key, value string) {
		for _, key := range keys {
			if value := strings.TrimSpace(annotations[key]); value != "" {
				return key, value
			}
		}
		return "", ""
	}
	_, category := first(CategoryAnnotation, "policies.kyverno.io/category", "policy.open-cluster-management.io/categories")
	_, remediation := first(RemediationAnnotation)
	g.Category, g.Remediation = finding.Truncate(category, maxNameBytes), finding.Truncate(remediation, maxRemediationBytes)
	if key, text := first(SeverityAnnotation, "policies.kyverno.io/severity", "policy.open-cluster-management.io/severity"); key != "" {
		if g.Severity, err = finding.ParseSeverity(finding.Truncate(text, maxNameBytes)); err != nil {
			err = fmt.Errorf("the annotation %s is ignored: %w", key, err)
		}
	}
	for key := range annotations {
		known := key == SeverityAnnotation || key == CategoryAnnotation || key == RemediationAnnotation
		if err == nil && !known && strings.HasPrefix(strings.ToLower(key), Group+"/") {
			err = fmt.Errorf("it has an unknown annotation under %s/; the known ones are severity, category and remediation", Group)
		}
	}
	return g, err
}

// Override returns a constraint's own guidance, with each field that it lacks taken from its template's.
func Override(own, template finding.Guidance) finding.Guidance {
	return finding.Guidance{
		Severity:    cmp.Or(own.Severity, template.Severity),
		Category:    cmp.Or(own.Category, template.Category),
		Remediation: cmp.Or(own.Remediation, template.Remediation),
	}
}
