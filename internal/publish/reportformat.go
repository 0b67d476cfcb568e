package publish

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shardkeeper/shardkeeper/internal/kube/writer"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

const (
	resultsField writer.Field = "results"
	summaryField writer.Field = "summary"
	// resultMessageBytes keeps one result far below the size of a Report.
	resultMessageBytes = 4096
)

// The values of a result. Passes are not reported.
const (
	resultFail  = "fail"
	resultWarn  = "warn"
	resultError = "error"
	resultSkip  = "skip"
)

// reportKinds returns the namespaced and the cluster-scoped kind for a value of Settings.Reports.
func reportKinds(standard string) (namespaced, clustered object.Kind) {
	namespaced = object.Kind{Group: "openreports.io", Version: "v1alpha1", Kind: "Report"}
	if standard == WGPolicy {
		namespaced = object.Kind{Group: "wgpolicyk8s.io", Version: "v1alpha2", Kind: "PolicyReport"}
	}
	clustered = namespaced
	clustered.Kind = "Cluster" + namespaced.Kind
	return namespaced, clustered
}

// reportResult is one of a Report's results. Both Report APIs use this format.
type reportResult struct {
	Source     string                   `json:"source"`
	Policy     string                   `json:"policy"`
	Category   string                   `json:"category"`
	Severity   finding.Severity         `json:"severity,omitempty"`
	Result     string                   `json:"result"`
	Message    string                   `json:"message"`
	Timestamp  *metav1.Timestamp        `json:"timestamp,omitempty"`
	Resources  []corev1.ObjectReference `json:"resources,omitempty"`
	Properties map[string]string        `json:"properties"`
}

// entry is an encoded result. sortKey orders it among all the results of its namespace.
type entry struct {
	sortKey, result string
	encoded         json.RawMessage
}

func (r reportResult) at(sortKey string) entry {
	encoded, _ := json.Marshal(r)
	return entry{sortKey: sortKey, result: r.Result, encoded: encoded}
}

func resultOf(f finding.Finding, id findingID) reportResult {
	o := f.Object
	result := reportResult{
		Source: writer.Manager, Policy: f.Constraint.Name, Category: cmp.Or(f.Category, f.Constraint.Kind), Severity: f.Severity,
		Result: resultFail, Message: truncate(f.Message, resultMessageBytes),
		Timestamp: &metav1.Timestamp{Seconds: f.FirstSeen.Unix()},
		Resources: []corev1.ObjectReference{{
			APIVersion: object.Kind{Group: o.Group, Version: o.Version}.APIVersion(), Kind: o.Kind, Namespace: o.Namespace, Name: o.Name,
		}},
		Properties: map[string]string{"resultID": fmt.Sprintf("%016x", id), "enforcementAction": f.EnforcementAction},
	}
	if len(f.EnforcementActions) > 0 {
		result.Properties["enforcementActions"] = strings.Join(f.EnforcementActions, ",")
	}
	if f.Owner != "" {
		result.Properties["owner"] = f.Owner
	}
	if f.Remediation != "" {
		result.Properties["remediation"] = f.Remediation
	}
	switch {
	case f.Exempt():
		// Policy Reporter knows the property from Kyverno.
		result.Result, result.Properties["exceptions"] = resultSkip, f.Exemption.Name
		result.Properties["exemptUntil"] = timestamp(f.Exemption.ExpiresAt)
	case f.Error:
		result.Result = resultError
	case f.EnforcementAction == finding.Warn, slices.Equal(f.EnforcementActions, []string{finding.Warn}):
		result.Result = resultWarn
	}
	return result
}

// gapEntries returns the results of the coverage Report, which keeps a missing Report from reading as all clear.
// They have a severity, because Policy Reporter drops a result without one wherever a minimum is set.
func gapEntries(gaps []finding.Problem) []entry {
	const maxEntries = 200
	var entries []entry
	for _, gap := range gaps[:min(len(gaps), maxEntries)] {
		entries = append(entries, reportResult{
			Source: writer.Manager, Policy: truncate(gap.Subject.String(), gapBytes), Category: "Coverage", Severity: finding.High,
			Result: resultError, Message: truncate(gap.Message, gapBytes),
			Properties: map[string]string{"resultID": string(object.Sum([]byte(gap.String())))},
		}.at(""))
	}
	return entries
}

func reportFields() []writer.Field {
	return []writer.Field{resultsField, summaryField, writer.Annotation(spanAnnotation)}
}

func desiredReport(target writer.Target, from string, entries []entry) writer.Desired {
	results := make([]json.RawMessage, len(entries))
	summary := map[string]int{resultFail: 0, resultWarn: 0, resultError: 0, resultSkip: 0}
	for i, e := range entries {
		results[i] = e.encoded
		summary[e.result]++
	}
	return writer.Desired{Target: target, Create: true, Values: map[writer.Field]writer.Value{
		resultsField: writer.ValueOf(results), summaryField: writer.ValueOf(summary),
		writer.Annotation(spanAnnotation): writer.ValueOf(span{from: from, to: entries[len(entries)-1].sortKey}.String()),
	}}
}
