package main

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/shardkeeper/shardkeeper/test/testbed"
)

// The spec.match of test constraints.
const (
	onPods       = `kinds: [{apiGroups: [""], kinds: [Pod]}]`
	onConfigMaps = `kinds: [{apiGroups: [""], kinds: [ConfigMap]}]`
	onIngresses  = `kinds: [{apiGroups: [networking.k8s.io], kinds: [Ingress]}]`
)

// The kinds of test constraints. Their templates are in probes.yaml.
const (
	// showsLabel reports each object that has a label, with the label's value as the message.
	showsLabel = "BenchShowsLabel"
	// lacksLabel finds the objects without a label.
	lacksLabel = "BenchLacksLabel"
	// sharesLabel finds the Ingresses that have a label's value in common.
	sharesLabel = "BenchSharesLabel"
)

// testConstraint is a constraint whose findings a scenario controls, whatever the run's policies are.
func testConstraint(kind, name, match, label string) string {
	return fmt.Sprintf(`{apiVersion: constraints.gatekeeper.sh/v1beta1, kind: %s, metadata: {name: %s},
		spec: {match: {%s}, parameters: {label: %s}}}`,
		kind, name, match, label)
}

// writeTestConstraints atomically replaces the file of test constraints, and returns the paths for --policies.
func (r *scenarioRun) writeTestConstraints(constraints ...string) ([]string, error) {
	temporary, err := r.sandbox.Write("draft", []byte(joinDocuments(constraints)))
	if err != nil {
		return nil, err
	}
	path := filepath.Join(r.sandbox.Dir, "probes.yaml")
	return []string{testTemplatesPath(), path}, os.Rename(temporary, path)
}

func testTemplatesPath() string { return filepath.Join(testbed.Root(), "bench", "probes.yaml") }

func namespaceDocument(name, labels string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Namespace, metadata: {name: %s, labels: {%s}}}`, name, labels)
}
