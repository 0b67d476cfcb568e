package e2e

import (
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

func (m *member) firstSeenTimes() map[string]time.Time {
	m.t.Helper()
	found, _, err := m.findings(api.Filter{})
	require.NoError(m.t, err)
	times := map[string]time.Time{}
	for i, line := range summarize(found) {
		times[strings.TrimSuffix(line, " stale")] = found[i].FirstSeen
		require.NotZero(m.t, found[i].FirstSeen, line)
	}
	return times
}

func TestARollingUpgradeFromTheLastReleaseLosesNothing(t *testing.T) {
	env := newEnvironment(t)
	objects, findings := teams(12)
	env.apply(append(objects, ingress("team-0/a", "same.example.com"), ingress("team-1/b", "same.example.com"))...)
	env.createMany(env.parse(configMap("team-0/filler", good))[0], 60)
	findings = append(findings, "unique team-0/a", "unique team-1/b")
	policies := env.policies(marked(onConfigMaps+", namespaceSelector: {matchExpressions: [{key: exempt, operator: DoesNotExist}]}"),
		rule("Unique", uniqueRego, onIngresses))

	env.build = releasedBuild
	oldLeader, oldWorkers := env.pool(2, policies)
	oldLeader.await(func(status api.Status) error {
		if !status.Complete || kindIn(status, "ConfigMap").Slices < 12 {
			return errors.New("ConfigMaps are not split by namespace yet")
		}
		return nil
	})
	since := "since=" + time.Now().UTC().Format(time.RFC3339Nano)
	env.apply(configMap("team-2/cm", good))
	findings = slices.DeleteFunc(findings, func(line string) bool { return line == "marked team-2/cm" })
	oldLeader.expect(findings...)
	seen := oldLeader.firstSeenTimes()

	// Processes of this release wait for a leader of it. A standby serves meanwhile, and calls stale what it cannot vouch for.
	env.build = raceBuild
	early := env.worker("early")
	early.awaitRoute("/readyz", http.StatusServiceUnavailable, "upgrade the coordinators")
	terminate(early)
	leader := env.coordinator("c2", policies)
	leader.awaitRoute("/readyz", http.StatusOK, "")
	require.Equal(t, seen, leader.firstSeenTimes())
	refused := runCommand(t, plainBuild, "preview", "--server="+leader.url, env.proposal(constraint("Marked", "again", onConfigMaps)))
	require.Equal(t, 2, refused.ExitCode(), refused.stdout)
	require.Contains(t, refused.stderr, "upgrade the coordinators")
	totals := leader.watchTotal()

	// The new leader ends the sessions of the old workers, which cannot join again.
	terminate(oldLeader)
	leader.await(func(status api.Status) error {
		if status.Leader != "c2" || len(status.Workers) > 0 {
			return errors.New("the old workers are still members")
		}
		require.True(t, !status.Complete && finding.HasGap(status.Problems))
		return nil
	})
	for _, old := range oldWorkers {
		old.awaitRoute("/readyz", http.StatusServiceUnavailable, "the ledger has format 2")
	}
	require.Equal(t, []string{strconv.Itoa(len(findings))}, totals())

	env.delete(configMap("team-3/cm", bad))
	findings = slices.DeleteFunc(findings, func(line string) bool { return line == "marked team-3/cm" })
	delete(seen, "marked team-3/cm")
	env.worker("w3")
	env.worker("w4")
	first := leader.await(func(status api.Status) error {
		if !status.Complete {
			return errors.New("not complete")
		}
		return nil
	})
	require.Equal(t, len(findings), *first.Violations, "the first complete answer has the change that no worker saw")
	require.NotZero(t, kindIn(leader.awaitWorkers("w3", "w4"), "ConfigMap").Partitions)
	leader.expect(findings...)
	require.Equal(t, seen, leader.firstSeenTimes())
	events, _ := leader.history(since)
	require.Equal(t, []string{"resolved marked team-2/cm", "resolved marked team-3/cm"}, events)
}
