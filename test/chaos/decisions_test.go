package chaos

import (
	"fmt"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

const (
	// The guard policies never change. They are enough for a compile to take many decisions' time.
	guardPolicies, rulesPerGuard = 10, 20
	decisionInterval             = 25 * time.Millisecond
)

// guardPolicy has rules that each deny with a number of their own, given an object that is always there.
func guardPolicy(i int) *unstructured.Unstructured {
	text := "package guard\n"
	for rule := range rulesPerGuard {
		text += fmt.Sprintf("deny contains %d if data.kubernetes.namespaces.opa\n", i*rulesPerGuard+rule)
	}
	return parse(`{apiVersion: v1, kind: ConfigMap, metadata: {namespace: opa, name: guard-%d, labels: {openpolicyagent.org/policy: rego}},
		data: {main.rego: %q}}`, i, text)
}

// checkDecision requires every guard rule in each answer of an OPA that has been whole since its start.
func (o *opa) checkDecision() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.wasReady {
		return nil
	}
	var denied []int
	err := o.Do(http.MethodPost, "/data/guard/deny", "", &denied)
	if o.decisions++; err != nil || len(denied) != guardPolicies*rulesPerGuard {
		return &violation{undecided, fmt.Sprintf("%d of %d rules have denied (error: %v)", len(denied), guardPolicies*rulesPerGuard, err)}
	}
	return nil
}
