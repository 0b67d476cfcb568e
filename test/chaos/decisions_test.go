package chaos

import (
	"fmt"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

const (
	// The guard policies never change. There are enough of them that OPA answers many decisions during one compile.
	guardPolicies, rulesPerGuard = 10, 20
	decisionInterval             = 25 * time.Millisecond
)

// guardPolicy returns a policy ConfigMap. Each of its rules denies with a unique number, as long as OPA holds the
// Namespace opa, which is never deleted.
func guardPolicy(i int) *unstructured.Unstructured {
	text := "package guard\n"
	for rule := range rulesPerGuard {
		text += fmt.Sprintf("deny contains %d if data.kubernetes.namespaces.opa\n", i*rulesPerGuard+rule)
	}
	return parse(`{apiVersion: v1, kind: ConfigMap, metadata: {namespace: opa, name: guard-%d, labels: {openpolicyagent.org/policy: rego}},
		data: {main.rego: %q}}`, i, text)
}

// checkDecision requires that every guard rule denies, once the OPA has been ready since its last start.
func (o *opa) checkDecision() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.wasReady {
		return nil
	}
	var denied []int
	err := o.Do(http.MethodPost, "/data/guard/deny", "", &denied)
	o.decisions++
	if err != nil || len(denied) != guardPolicies*rulesPerGuard {
		return &violation{undecided, fmt.Sprintf("%d of %d rules have denied (error: %v)", len(denied), guardPolicies*rulesPerGuard, err)}
	}
	return nil
}
