package e2e

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAPolicyThatAFinalizerHoldsCountsAsDeleted(t *testing.T) {
	env := newEnvironment(t)
	held, kept := constraint("Marked", "held", onConfigMaps), constraint("Marked", "kept", onConfigMaps)
	code, excluding := template("Marked", markedRego), config(`match: [{excludedNamespaces: [shop], processes: [audit]}]`)
	env.apply(slices.Concat(policyCRDs(), []string{
		withStatus(constraintCRD("Marked")), code, held, kept, excluding,
		namespace("shop", good), configMap("shop/a", bad), configMap("default/b", bad),
	})...)
	hold := func(document string) {
		env.client(document).patchAs("test", `{"metadata": {"finalizers": ["example.com/hold"]}}`)
		env.delete(document)
	}
	pool := env.run("--audit-interval=1")
	pool.expect("held default/b", "kept default/b")
	env.client(held).expect("1: default/b")

	hold(held)
	const note = "Marked/held: it has been deleted, and so is not used; these finalizers hold it: example.com/hold"
	pool.expect("kept default/b")
	pool.awaitNote(note)
	require.Contains(t, env.client(held).expect("?: (gap)").AuditGaps[0], "deleted")

	hold(excluding)
	pool.expect("kept default/b", "kept shop/a")
	once := runCommand(t, raceBuild, "audit", env.kubeconfig())
	require.Contains(t, once.stderr, note)
	require.Contains(t, once.stderr, "2 violations")

	env.client(held).patchAs("test", `{"metadata": {"finalizers": null}}`)
	pool.awaitNoNote(note)

	// The constraint is still there, so its findings are unknown rather than gone.
	hold(code)
	pool.expectGap("Marked/kept", "kept default/b stale", "kept shop/a stale")
	pool.awaitNote("ConstraintTemplate/marked: it has been deleted")
}
