package e2e

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

func TestAnEventIsAuditedOnce(t *testing.T) {
	env := newEnvironment(t)
	env.apply(objectYAML("v1", "Event", "default/e", bad, "involvedObject: {namespace: default}"))
	onEvents := func(name, groups string) string {
		return constraint("Group", name, "kinds: [{apiGroups: ["+groups+"], kinds: [Event]}]")
	}
	policies := env.policies(
		template("Group", `violation[{"msg": input.review.object.apiVersion}] { input.review.object.metadata.labels.bad }`),
		onEvents("any", `"*"`), onEvents("core", `""`), onEvents("new", "events.k8s.io"), onEvents("named", `"*", events.k8s.io`),
		onEvents("both", `"", events.k8s.io`))
	want := []string{"any v1", "core v1", "new events.k8s.io/v1", "named events.k8s.io/v1", "both v1", "both events.k8s.io/v1"}
	pool := env.run(policies)
	pool.await(func(status api.Status) error {
		if !status.Complete {
			return fmt.Errorf("not complete: %v", status.Problems)
		}
		return nil
	})
	inPool, _, err := pool.findings(api.Filter{})
	require.NoError(t, err)
	versions := func(found []finding.Finding) (lines []string) {
		for _, f := range found {
			lines = append(lines, f.Constraint.Name+" "+f.Message)
		}
		return lines
	}
	require.ElementsMatch(t, want, versions(inPool))
	require.ElementsMatch(t, want, versions(auditOnce(t, raceBuild, policies, env.kubeconfig())))

	// A file holds an Event in one form only, so that is audited whichever it is.
	file := env.file("event.yaml", objectYAML("events.k8s.io/v1", "Event", "default/e", bad))
	require.Contains(t, versions(auditOnce(t, raceBuild, policies, "-f", file)), "any events.k8s.io/v1")
}
