package source

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

// maxExamples is how many objects a note lists by name.
const maxExamples = 3

// isForeignPolicy reports whether a document is a policy for another engine.
func isForeignPolicy(document manifest.Document) bool {
	if policy.IsPolicy(document) {
		return false
	}
	kind := document.Object.GroupVersionKind()
	inGroup := func(group string) bool { return kind.Group == group || strings.HasSuffix(kind.Group, "."+group) }
	switch kind.GroupKind() {
	case schema.GroupKind{Kind: "ConfigMap"}:
		return document.Object.GetLabels()["openpolicyagent.org/policy"] != ""
	case schema.GroupKind{Group: "policy", Kind: "PodSecurityPolicy"}, schema.GroupKind{Group: "extensions", Kind: "PodSecurityPolicy"}:
		return true
	}
	engines := []string{
		"admissionregistration.k8s.io", "kyverno.io", "kubewarden.io", "jspolicy.com", "policy.open-cluster-management.io",
		"policy.sigstore.dev", "pac.weave.works", "policy.kcloudlabs.io",
	}
	return slices.ContainsFunc(engines, inGroup) && strings.Contains(kind.Kind, "Policy") && !strings.HasSuffix(kind.Kind, "Report")
}

// ForeignPolicies returns a gap for each policy that is for another engine.
func ForeignPolicies(documents []manifest.Document) (gaps []finding.Problem) {
	for _, d := range documents {
		if isForeignPolicy(d) {
			gaps = append(gaps, finding.Gap(finding.Unsupported, finding.File(d.Location()),
				"not evaluated: %s %s of %s is a policy for another engine; "+
					"only Gatekeeper's and ValidatingAdmissionPolicies are supported",
				d.Object.GetKind(), d.Object.GetName(), d.Object.GetAPIVersion()))
		}
	}
	return gaps
}

// unusedObjects returns a note for each kind among the documents that plays no part in an audit.
func unusedObjects(documents []manifest.Document) (notes []finding.Problem) {
	misspelled := policy.Misspelled(documents)
	byKind := map[schema.GroupKind][]manifest.Document{}
	for _, d := range documents {
		if !policy.IsPolicy(d) && !isForeignPolicy(d) && !slices.Contains(misspelled, d) {
			kind := d.Object.GroupVersionKind().GroupKind()
			byKind[kind] = append(byKind[kind], d)
		}
	}
	for kind, unused := range byKind {
		var examples []string
		for _, d := range unused[:min(len(unused), maxExamples)] {
			examples = append(examples, strings.TrimSpace(d.Object.GetName()+" at "+d.Location()))
		}
		if more := len(unused) - len(examples); more > 0 {
			examples = append(examples, fmt.Sprintf("and %d more", more))
		}
		notes = append(notes, finding.Note(finding.PolicyIgnored, finding.Kind(kind.Group, kind.Kind),
			"ignored among the policies, since it is no policy kind: %s", strings.Join(examples, ", ")))
	}
	return finding.SortProblems(notes)
}

// strayRego returns a gap for each Rego file that is not a test, and whose package is in no template.
func strayRego(paths []string, policies []manifest.Document) (gaps []finding.Problem) {
	files := manifest.Find(paths).Rego
	if len(files) == 0 {
		return nil
	}
	// The pattern matches in a Rego file, and also in Rego that is quoted in JSON.
	declaration := regexp.MustCompile(`(?m)(?:^|"|\\n)\s*package +([\w.]+)`)
	inTemplates := map[string]bool{}
	encoded, _ := json.Marshal(policies)
	for _, found := range declaration.FindAllSubmatch(encoded, -1) {
		inTemplates[string(found[1])] = true
	}
	for _, path := range files {
		text, _ := manifest.ReadSmallFile(path)
		found := declaration.FindSubmatch(text)
		if !strings.HasSuffix(path, "_test.rego") && (found == nil || !inTemplates[string(found[1])]) {
			gaps = append(gaps, finding.Gap(finding.Unsupported, finding.File(path),
				"not evaluated: no ConstraintTemplate has its package, so it is a policy for another engine"))
		}
	}
	return gaps
}
