package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

func TestAnEmptiedRedisNeverMakesTheTotalDip(t *testing.T) {
	env := newEnvironment(t)
	objects, findings := teams(20)
	env.apply(append(objects, ingress("team-0/a", "same.example.com"), ingress("team-1/b", "same.example.com"))...)
	findings = append(findings, "unique team-0/a", "unique team-1/b")
	leader, _ := env.pool(2, env.policies(marked(onConfigMaps), rule("Unique", uniqueRego, onIngresses)))
	leader.expect(findings...)
	totals := leader.watchTotal()

	require.NoError(t, env.redis.Do(t.Context(), "FLUSHALL").Err())
	leader.expect(findings...)

	env.redis.Kill()
	status := leader.await(func(status api.Status) error {
		if status.Complete {
			return fmt.Errorf("complete without Redis: %+v", status)
		}
		return nil
	})
	require.True(t, status.Stale)
	code, body, err := leader.get(api.ViolationsPath)
	require.NoError(t, err)
	require.Equal(t, http.StatusServiceUnavailable, code, body)

	_, err = env.sandbox.StartRedisOn(t.Context(), env.redis.Port)
	require.NoError(t, err)
	leader.expect(findings...)
	require.Equal(t, []string{"22"}, totals())
}

func TestAnAPIOutageIsAGapAndThePoolResumesUnaided(t *testing.T) {
	env := newEnvironment(t)
	objects, findings := teams(4)
	env.apply(policyCRDs("Marked")...)
	env.apply(append(objects, marked(onConfigMaps))...)
	leader, workers := env.pool(2, "--leader-elect-lease-duration=4s", "--leader-elect-renew-deadline=3s")
	leader.expect(findings...)
	totals := leader.watchTotal()

	env.kube.Server.Kill()
	stale := make([]string, len(findings))
	for i, line := range findings {
		stale[i] = line + " stale"
	}
	leader.expectGap("there is no leader", stale...)
	for _, m := range []*member{leader, workers[0]} {
		m.awaitRoute("/readyz", http.StatusServiceUnavailable, "the API server does not answer")
		m.awaitRoute("/healthz", http.StatusOK, "ok")
	}

	require.NoError(t, env.kube.Restart(t.Context()))
	leader.expect(findings...)
	require.Equal(t, []string{"4"}, totals())
	env.apply(configMap("team-0/cm", good))
	leader.expect(findings[1:]...)
	workers[0].awaitRoute("/readyz", http.StatusOK, "worker: ok")
}

func (m *member) awaitRoute(path string, wantCode int, text string) {
	m.t.Helper()
	testbed.Eventually(m.t, func() error {
		code, body, err := m.get(path)
		if err == nil && (code != wantCode || !strings.Contains(body, text)) {
			err = fmt.Errorf("%s answered %d: %s", path, code, body)
		}
		return err
	})
}

func TestAStarvedRequestBudgetHoldsUpNoRenewalOfTheLease(t *testing.T) {
	env := newEnvironment(t)
	objects, findings := teams(4)
	env.apply(policyCRDs("Marked")...)
	env.apply(append(objects, marked(onConfigMaps))...)
	began := time.Now()
	one := env.run("--kube-api-qps=1", "--kube-api-burst=1", "--leader-elect", "--leader-election-namespace=default",
		"--leader-elect-retry-period=50ms")
	one.expect(findings...)
	testbed.Eventually(t, func() error {
		renewals, err := env.kube.Requests("update", "leases")
		if budget := 1 + time.Since(began).Seconds(); err == nil && float64(len(renewals)) <= budget {
			err = fmt.Errorf("%d renewals fit in a budget of %.0f requests", len(renewals), budget)
		}
		return err
	})
}

func TestAPausedLeaderAndWorkerDoNotOverwriteTheirSuccessors(t *testing.T) {
	env := newEnvironment(t)
	objects, findings := teams(10)
	env.apply(objects...)
	settings := []string{
		env.policies(marked(onConfigMaps)), "--leader-elect-lease-duration=5s", "--leader-elect-renew-deadline=4s", "--worker-timeout=3s",
	}
	first, workers := env.pool(2, settings...)
	first.awaitWorkers("w1", "w2")
	second := env.coordinator("c2", settings...)
	second.expect(findings...)

	first.Signal(syscall.SIGSTOP)
	workers[0].Signal(syscall.SIGSTOP)
	// The paused worker will receive these events when it resumes, long after they were undone.
	for _, labels := range []string{good, bad} {
		for i := range 10 {
			env.apply(configMap(fmt.Sprintf("team-%d/cm", i), labels))
		}
	}
	require.Equal(t, "c2", second.awaitWorkers("w2").Leader)
	second.expect(findings...)

	totals := second.watchTotal()
	first.Signal(syscall.SIGCONT)
	workers[0].Signal(syscall.SIGCONT)
	require.Equal(t, "c2", first.awaitWorkers("w1", "w2").Leader)
	first.expect(findings...)
	require.Equal(t, []string{"10"}, totals())

	second.Signal(syscall.SIGTERM)
	require.True(t, second.Wait().Success())
	require.Equal(t, "c1", first.expect(findings...).Leader)
}

func TestAPoolSaysWhatItLacks(t *testing.T) {
	env := newEnvironment(t)
	env.user = testbed.Limited
	configMaps := allow("list, watch", "", "configmaps")
	env.apply(grant(configMaps), configMap("default/cm", bad))
	leader := env.coordinator("c1", env.policies(marked(onConfigMaps)))
	leader.awaitRoute("/readyz", http.StatusServiceUnavailable,
		`{apiGroups: ["coordination.k8s.io"], resources: ["leases"], verbs: ["get", "create", "update"]}`)

	env.apply(grant(configMaps, allow("get, create, update", "coordination.k8s.io", "leases")))
	leader.awaitRoute(api.ViolationsPath, http.StatusServiceUnavailable, "no worker has joined the pool")
	leader.awaitRoute(api.StatusPath, http.StatusOK, `"violations":null`)
	require.Empty(t, leader.series("shardkeeper_violations"), "not ready must not read as zero")
	listed := runCommand(t, raceBuild, "violations", "--server", leader.url)
	require.Equal(t, 2, listed.ExitCode())
	require.Contains(t, listed.stderr, "not ready")

	// Two workers share a kind with no permission but that for the kind.
	env.createMany(env.parse(configMap("default/other", good))[0], 20)
	env.worker("w1")
	env.worker("w2")
	leader.awaitWorkers("w1", "w2")
	leader.expect("marked default/cm")
}

func TestAnEvictingRedisIsAGap(t *testing.T) {
	env := newEnvironment(t)
	require.NoError(t, env.redis.Do(t.Context(), "CONFIG", "SET", "maxmemory", "1gb", "maxmemory-policy", "allkeys-lru").Err())
	env.run(env.policies(marked(onConfigMaps)), "--redis-url", env.redis.URL()).expectGap("its maxmemory-policy is allkeys-lru")
}
