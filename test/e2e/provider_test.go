package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

// signed asks the Provider "signatures" about the label image of ConfigMaps. It ignores system_error.
func signed(moreRego string) string {
	return rule("Signed", `answer := external_data({"provider": "signatures", "keys": [input.review.object.metadata.labels.image]})
		violation[{"msg": sprintf("%s is %s", answer.errors[_])}] { true }
		`+moreRego, onConfigMaps)
}

func failingProvider(w http.ResponseWriter, _ *http.Request, _ []string) {
	testbed.WriteProviderResponse(w, "private-error")
}

func TestAPoolFollowsItsProviders(t *testing.T) {
	env := newEnvironment(t)
	p := testbed.StartProvider(t, testbed.Rejecting("private-a"))
	env.apply(configMap("default/a", "image: private-a"), configMap("default/b", "image: private-b, "+bad))
	var workers []*member
	for _, id := range []string{"w1", "w2"} {
		workers = append(workers, env.start("worker", id, "--redis-url", env.redis.URL(), "--cert-dir", p.CertDir))
	}
	leader := env.coordinator("c1", "--manage-crds", "--external-data-provider-response-cache-ttl=1s")
	env.apply(signed(""), marked(onConfigMaps))
	leader.expectGap("the Provider signatures is not among the policies", "marked default/b")
	env.apply(p.Manifest("signatures", 1))
	leader.expect("signed default/a", "marked default/b")

	p.Handle(testbed.Rejecting("private-b", "private-c"))
	leader.expect("signed default/b", "marked default/b")

	p.Handle(failingProvider)
	status := leader.expectGap("it has answered with a systemError", "signed default/b stale", "marked default/b")
	require.True(t, slices.ContainsFunc(status.Problems, func(p finding.Problem) bool { return p.Code == finding.ProviderFailed }))
	env.client(constraint("Signed", "signed", "")).await(func(s policyStatus) bool {
		return strings.Contains(fmt.Sprint(s.AuditGaps), "the Provider signatures has failed")
	})
	env.apply(configMap("default/c", "image: private-c"))
	p.Handle(testbed.Rejecting("private-b", "private-c"))
	leader.expect("signed default/b", "signed default/c", "marked default/b")
	require.Positive(t, metric("shardkeeper_provider_requests_total", workers...))

	// A preview calls neither the pool's Provider nor one that it proposes, and does not claim that nothing would change.
	other := testbed.StartProvider(t, testbed.Rejecting("private-a"))
	edited := strings.Replace(signed(""), "[input.review.object.metadata.labels.image]", `[\"previewed\"]`, 1)
	for _, proposal := range []string{edited, other.Manifest("signatures", 60)} {
		result, done := leader.preview(env.proposal(proposal))
		require.Equal(t, 2, done.ExitCode())
		require.Contains(t, fmt.Sprint(result.Problems), "no provider is ever called for a preview")
	}
	require.Empty(t, other.Requests())
	require.NotContains(t, slices.Concat(p.Requests()...), "previewed")

	env.apply(other.Manifest("signatures", 60))
	leader.expect("signed default/a", "marked default/b")
	once := runCommand(t, env.build, "audit", env.kubeconfig(), "--cert-dir", p.CertDir)
	require.Equal(t, 1, once.ExitCode(), once.stderr)
	require.Contains(t, once.stdout, "private-a is unsigned")

	env.delete(other.Manifest("signatures", 60))
	leader.expectGap("is not among the policies", "signed default/a stale", "marked default/b")
	env.delete(constraint("Signed", "signed", ""))
	leader.expect("marked default/b")
	require.Contains(t, leader.Log(), "may quote a provider's keys or answers")
	for _, m := range append(workers, leader) {
		require.NotContains(t, m.Log(), "private-")
	}
}

func TestAProviderThatHangsHoldsUpOnlyItsConstraint(t *testing.T) {
	env := newEnvironment(t)
	release := make(chan struct{})
	p := testbed.StartProvider(t, func(w http.ResponseWriter, r *http.Request, keys []string) {
		select {
		case <-release:
			testbed.Rejecting("a")(w, r, keys)
		case <-r.Context().Done():
		}
	})
	env.apply(configMap("default/a", "image: a, "+bad))
	reporting := signed(`violation[{"msg": answer.system_error}] { answer.system_error != "" }`)
	pool := env.run(env.policies(reporting, marked(onConfigMaps), p.Manifest("signatures", 3600)), "--cert-dir", p.CertDir,
		"--external-data-provider-response-cache-ttl=0", "--audit-interval=1")
	const waits = "it waits for answers from the Provider signatures"
	pool.expectGap(waits, "marked default/a")
	env.apply(configMap("default/b", "image: b, "+bad))
	pool.expectGap(waits, "marked default/a", "marked default/b")
	close(release)
	pool.expect("signed default/a", "marked default/a", "marked default/b")

	// A template that reports system_error has that finding beside the earlier ones, until the provider recovers.
	p.Handle(failingProvider)
	pool.expectGap("has failed",
		"signed default/a stale", "signed default/a stale", "signed default/b stale", "marked default/a", "marked default/b")
	found, _, err := pool.findings(api.Filter{})
	require.NoError(t, err)
	require.Len(t, slices.DeleteFunc(found, func(f finding.Finding) bool { return f.Message != "private-error" }), 2)
	env.delete(configMap("default/b", good))
	p.Handle(testbed.Rejecting("a"))
	pool.expect("signed default/a", "marked default/a")
}

func TestProvidersNeedNoPermissionUntilATemplateCallsThem(t *testing.T) {
	env := newEnvironment(t)
	env.apply(append(policyCRDs("Marked", "Signed"), crd("externaldata.gatekeeper.sh", "v1beta1", "Provider", "providers", "Cluster"))...)
	env.apply(marked(onConfigMaps), configMap("default/a", "image: a, "+bad), grant(allow("list", "", "configmaps"),
		allow("list", "templates.gatekeeper.sh", `"*"`), allow("list", "constraints.gatekeeper.sh", `"*"`),
		allow("list", "config.gatekeeper.sh", `"*"`)))
	env.user = testbed.Limited
	audit := func(code int, text string) {
		testbed.Eventually(t, func() error {
			done := runCommand(t, env.build, "audit", env.kubeconfig(), "--admission-policies=false")
			if done.ExitCode() != code || !strings.Contains(done.stderr, text) {
				return fmt.Errorf("exit code %d: %s", done.ExitCode(), done.stderr)
			}
			return nil
		})
	}
	audit(1, "1 violation")
	env.apply(signed(""))
	audit(2, "providers.externaldata.gatekeeper.sh: policies may be missing")
}

func TestAHandoverOfPartitionsKeepsTheFindingsOfAFailingProvider(t *testing.T) {
	env := newEnvironment(t)
	p := testbed.StartProvider(t, testbed.Rejecting("a"))
	var current, stale []string
	for i := range 40 {
		env.apply(configMap(fmt.Sprint("default/app", i), "image: a"))
		current, stale = append(current, fmt.Sprint("signed default/app", i)), append(stale, fmt.Sprint("signed default/app", i, " stale"))
	}
	var workers []*member
	for _, id := range []string{"w1", "w2", "w3"} {
		workers = append(workers, env.start("worker", id, "--redis-url", env.redis.URL(), "--cert-dir", p.CertDir))
	}
	leader := env.coordinator("c1", env.policies(signed(""), p.Manifest("signatures", 60)),
		"--external-data-provider-response-cache-ttl=1s")
	leader.expect(current...)
	require.Positive(t, kindIn(leader.awaitWorkers("w1", "w2", "w3"), "ConfigMap").Partitions)

	totals := leader.watchTotal()
	p.Handle(failingProvider)
	leader.expectGap("has failed", stale...)
	terminate(workers[0])
	leader.await(func(status api.Status) error {
		if len(status.Workers) != 2 || kindIn(status, "ConfigMap").Stale {
			return fmt.Errorf("the handover has not finished: %v", status.Problems)
		}
		return nil
	})
	leader.expectGap("has failed", stale...)
	p.Handle(testbed.Rejecting("a"))
	leader.expect(current...)
	require.Equal(t, []string{"40"}, totals())
}
