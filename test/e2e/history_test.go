package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/test/testbed"
	"github.com/shardkeeper/shardkeeper/test/testbed/remote"
)

// eventsIn returns lines like "opened marked shop/cart", and the last cursor. It skips lines that are not events.
func eventsIn(text string) (lines []string, cursor string) {
	for line := range strings.Lines(text) {
		var event finding.Event
		if json.Unmarshal([]byte(line), &event) != nil {
			continue
		}
		cursor = event.Cursor
		if event.Finding != nil {
			lines = append(lines, string(event.Type)+" "+summarize([]finding.Finding{*event.Finding})[0])
		} else if event.Type != finding.Bookmark {
			lines = append(lines, strings.TrimSpace(string(event.Type)+" "+event.Kind))
		}
	}
	return lines, cursor
}

func (m *member) history(query string) (lines []string, cursor string) {
	m.t.Helper()
	testbed.Eventually(m.t, func() error {
		text, err := remote.URL(m.url).GetOK(api.HistoryPath + "?" + query)
		lines, cursor = eventsIn(text)
		return err
	})
	return lines, cursor
}

func TestTheHistoryHasEachChangeOnceThroughHandoversAndResyncs(t *testing.T) {
	env := newEnvironment(t)
	objects, findings := teams(8)
	env.apply(append(objects, ingress("team-0/a", "same.example.com"), ingress("team-1/b", "same.example.com"))...)
	findings = append(findings, "unique team-0/a", "unique team-1/b")
	policies := []string{marked(onConfigMaps), constraint("Marked", "pods", onPods), rule("Unique", uniqueRego, onIngresses)}
	settings := []string{
		env.policies(policies...), "--leader-elect-lease-duration=5s", "--leader-elect-renew-deadline=4s", "--worker-timeout=3s",
	}
	first, workers := env.pool(2, settings...)
	first.awaitWorkers("w1", "w2")
	port, err := env.sandbox.Port()
	require.NoError(t, err)
	settings = append(settings, "--listen", testbed.Loopback(port))
	second := env.coordinator("c2", settings...)
	second.expect(findings...)

	since := "--since=" + time.Now().Format(time.RFC3339Nano)
	watcher := env.launch("watch", "violations", "--server", second.url, since, "--watch", "-o", "jsonl")
	var want []string
	expectEvents := func(more ...string) {
		t.Helper()
		want = append(want, more...)
		var got []string
		require.NoError(t, watcher.Await(t.Context(), func() error {
			if got, _ = eventsIn(watcher.Log()); len(got) < len(want) {
				return fmt.Errorf("told %q, want %q", got, want)
			}
			return nil
		}))
		require.Equal(t, want, got)
	}
	pod := plainPod("team-2/brief", bad)
	env.apply(pod)
	expectEvents("opened pods team-2/brief")
	env.delete(pod)
	expectEvents("resolved pods team-2/brief")

	workers[0].Kill()
	env.worker("w3")
	second.awaitWorkers("w2", "w3")
	env.kube.Server.Kill()
	require.NoError(t, env.kube.Restart(t.Context()))
	second.Kill()
	env.apply(configMap("team-0/cm", good))
	first.expect(findings[1:]...)
	terminate(first)
	second = env.coordinator("c2", settings...)
	expectEvents("resolved marked team-0/cm")
	second.expect(findings[1:]...)

	env.policies(policies[:2]...)
	second.expect(findings[1:8]...)
	var table commandResult
	testbed.Eventually(t, func() error {
		if table = runCommand(t, plainBuild, "violations", "--server", second.url, since, "--kind=pods"); !table.Success() {
			return fmt.Errorf("%v: %s", table.ProcessState, table.stderr)
		}
		return nil
	})
	require.Regexp(t, `^TIME .*\n\S+ +opened +deny +Marked/pods +Pod +team-2 +brief +it is marked\n\S+ +resolved +deny .*brief.*\n$`,
		table.stdout)
	expectEvents("dropped Ingress")

	beforeTheFirstAudit := runCommand(t, plainBuild, "violations", "--server", second.url, "--since=1h")
	require.Equal(t, 2, beforeTheFirstAudit.ExitCode())
	require.Contains(t, beforeTheFirstAudit.stderr, "the history begins here")

	require.NoError(t, env.redis.Do(t.Context(), "FLUSHALL").Err())
	expectEvents("gap", "gap")
	second.expect(findings[1:8]...)
	env.apply(configMap("team-0/cm", bad))
	expectEvents("opened marked team-0/cm")
	watcher.Signal(syscall.SIGINT)
	require.Equal(t, 2, watcher.Wait().ExitCode(), "events may be missing")
	require.Contains(t, watcher.Log(), "2 opened, 2 resolved")
}
