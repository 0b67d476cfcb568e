package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

func TestReportsOfAnEarlierSettingAreDeleted(t *testing.T) {
	env := newEnvironment(t)
	old, current := wgPolicy(), openReports()
	copied := objectYAML("wgpolicyk8s.io/v1alpha2", "PolicyReport", "shop/copy", "app.kubernetes.io/managed-by: shardkeeper")
	env.apply(append(old.crds(env), namespace("shop", bad), configMap("shop/a", bad), configMap("default/fixed", bad),
		old.named("shop/foreign"), copied)...)
	rule := marked(`kinds: [{apiGroups: [""], kinds: [ConfigMap, Namespace]}]`)
	pool := env.run(env.policies(rule, constraint("Absent", "orphan", "")), "--reports=wgpolicy")
	others, lasting := []string{"shop/foreign", "shop/copy"}, []string{"/shardkeeper fail marked shop", "shop/shardkeeper fail marked a"}
	written := slices.Concat(others, lasting,
		[]string{"default/shardkeeper fail marked fixed", "/shardkeeper-coverage error Absent/orphan"})
	old.expect(env, written...)
	terminate(pool)
	env.apply(configMap("default/fixed", good))
	policies := env.policies(rule)

	// A pool that writes no Reports may be running beside the one that does.
	pool = env.run(policies)
	pool.awaitNote("kubectl delete policyreports.wgpolicyk8s.io --all-namespaces -l app.kubernetes.io/managed-by=shardkeeper")
	terminate(pool)

	pool = env.run(policies, "--reports=openreports")
	pool.awaitNote("policyreports.wgpolicyk8s.io: those of an earlier --reports are out of date")
	old.expect(env, written...)
	env.apply(current.crds(env)...)
	old.expect(env, others...)
	current.expect(env, lasting...)
	pool.awaitNoNote("policyreports")

	env.user = testbed.Limited
	require.Regexp(t, `policyreports.wgpolicyk8s.io`,
		runCommand(t, plainBuild, "doctor", env.kubeconfig(), policies, "--reports=openreports").stdout)
}

func (m *member) awaitNoNote(text string) {
	m.t.Helper()
	m.await(func(status api.Status) error {
		if hasProblem(status, finding.SeverityNote, text) {
			return fmt.Errorf("a note says %q: %v", text, status.Problems)
		}
		return nil
	})
}

// No namespace controller runs here, so the test deletes what that would.
func TestFindingsInATerminatingNamespaceMoveToTheClusterReport(t *testing.T) {
	env := newEnvironment(t)
	r := openReports()
	env.apply(append(r.crds(env), namespace("old", good), namespace("shop", bad), configMap("old/a", bad), configMap("old/b", bad))...)
	settings := []string{env.policies(marked(`kinds: [{apiGroups: [""], kinds: [ConfigMap, Namespace]}]`)), "--reports=openreports"}
	pool := env.run(settings...)
	const other = "/shardkeeper fail marked shop"
	r.expect(env, other, "old/shardkeeper fail marked a", "old/shardkeeper fail marked b")

	env.delete(namespace("old", good), r.named("old/shardkeeper"))
	r.expect(env, other, "/shardkeeper fail marked a", "/shardkeeper fail marked b")
	pool.awaitNoNote("reports")

	// The next leader renews the timestamps. It would take two writes to drop the results and add them again.
	terminate(pool)
	patches := func() int {
		isCoverage := func(request testbed.Request) bool { return strings.Contains(request.URI, "coverage") }
		return len(slices.DeleteFunc(env.requests("patch", "clusterreports"), isCoverage))
	}
	before := patches()
	env.run(settings...).expect("marked shop", "marked old/a", "marked old/b")
	env.apply(configMap("shop/c", bad))
	const added = "shop/shardkeeper fail marked c"
	r.expect(env, other, added, "/shardkeeper fail marked a", "/shardkeeper fail marked b")
	require.LessOrEqual(t, patches(), before+1)

	env.delete(configMap("old/a", good))
	r.expect(env, other, added, "/shardkeeper fail marked b")

	// The namespace is gone, and has left an object behind. Then it is created again.
	env.client(namespace("old", good)).finalize()
	env.apply(namespace("old", good), configMap("old/new", bad))
	r.expect(env, other, added, "old/shardkeeper fail marked b", "old/shardkeeper fail marked new")
}

// finalize lets a terminating Namespace go.
func (c objectClient) finalize() {
	c.env.t.Helper()
	o, err := c.resource.Get(c.env.t.Context(), c.name, metav1.GetOptions{})
	require.NoError(c.env.t, err)
	delete(o.Object, "spec")
	_, err = c.resource.Update(c.env.t.Context(), o, metav1.UpdateOptions{}, "finalize")
	require.NoError(c.env.t, err)
}

func TestTheCoverageReportSaysWhyAReportIsMissing(t *testing.T) {
	env := newEnvironment(t)
	r := openReports()
	env.user = testbed.Limited
	env.apply(append(r.crds(env), configMap("default/a", bad), grant(allow("list, watch", "", "configmaps"),
		allow("list, watch", r.group, "reports"), allow(`"*"`, r.group, "clusterreports")))...)
	env.run(env.policies(marked(onConfigMaps)), "--reports=openreports")
	r.expect(env, "/shardkeeper-coverage error Reports")
	require.Contains(t, r.all(env)[0].Results[0].Message,
		"those of the namespace default are missing or out of date: cannot create reports.openreports.io: forbidden")
}
