package e2e

import (
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/test/testbed"
	"github.com/shardkeeper/shardkeeper/test/testbed/remote"
)

// awaitTrend waits until the last point is complete and has these totals, as fmt prints a map.
func (m *member) awaitTrend(query, want string) (trend api.Trend) {
	m.t.Helper()
	testbed.Eventually(m.t, func() (err error) {
		if trend, err = remote.Decode[api.Trend](remote.URL(m.url), api.TrendPath+"?"+query); err != nil || len(trend.Points) == 0 {
			return errors.Join(err, errors.New("there is no point"))
		}
		if last := trend.Points[len(trend.Points)-1]; !last.Complete || fmt.Sprint(last.Groups) != want {
			return fmt.Errorf("the last point is %+v", last)
		}
		return nil
	})
	return trend
}

func TestEveryReplicaHasTheSameTrendAfterARestartAndAFlush(t *testing.T) {
	env := newEnvironment(t)
	env.apply(namespace("shop", "team: payments"), configMap("shop/a", bad), configMap("shop/b", bad), configMap("default/c", bad))
	settings := []string{env.policies(annotated(marked(onConfigMaps), "shardkeeper.io/severity: high")), "--owner-key=team"}
	first, workers := env.pool(1, settings...)
	first.awaitTrend("groupBy=owner", "map[none:1 payments:2]")
	env.apply(configMap("shop/a", good))
	first.awaitTrend("groupBy=owner", "map[none:1 payments:1]")
	terminate(workers...)
	env.worker("w2")
	first.awaitRoute(api.ShardsPath, http.StatusOK, `"from":"w1"`)
	earlier := first.awaitTrend("owner=payments", "map[high:1]")
	require.Equal(t, 1, earlier.Fixes["high"].Count)

	terminate(first)
	requireKept := func(m *member) {
		m.expect("marked shop/b", "marked default/c")
		later := m.awaitTrend("owner=payments", "map[high:1]")
		require.Equal(t, earlier.Points, later.Points[:min(len(later.Points), len(earlier.Points))])
		require.Equal(t, earlier.Fixes, later.Fixes)
		m.awaitRoute(api.ShardsPath, http.StatusOK, `"from":"w1"`)
	}
	second := env.coordinator("c2", settings...)
	requireKept(second)
	require.NoError(t, env.redis.Do(t.Context(), "FLUSHALL").Err())
	requireKept(env.coordinator("c3", settings...))

	printed := runCommand(t, plainBuild, "trend", "--server", second.url, "--group-by=owner")
	require.Regexp(t, `^TIME +OPEN +none +payments +EXEMPT +AUDIT\n(?s:.*) 3 +1 +2 +0 +complete\n`, printed.stdout)
	require.Contains(t, printed.stderr, "1 violation fixed, on average after ")
}

func TestADataDirKeepsFirstSeenTimesHistoryAndTrendButNoSecret(t *testing.T) {
	env := newEnvironment(t)
	const secret = "czNjcmV0LWNvbnRlbnQ="
	env.apply(configMap("default/old", bad), configMap("default/fixed", bad),
		objectYAML("v1", "Secret", "default/s", good, "data: {a: "+secret+"}"),
		ingress("default/a", "same.example.com"), ingress("default/b", "same.example.com"))
	opa, folder := env.opa(""), filepath.Join(env.sandbox.Dir, "data")
	settings := []string{
		env.policies(marked(onConfigMaps), rule("Unique", uniqueRego, onIngresses)), "--data-dir", folder, opa.flag(),
		"--replicate=v1/secrets",
	}
	hosts := []string{"unique default/a", "unique default/b"}
	first := env.run(settings...)
	first.expect(append(hosts, "marked default/old", "marked default/fixed")...)
	since := "since=" + time.Now().UTC().Format(time.RFC3339Nano)
	env.apply(configMap("default/new", bad))
	first.expect(append(hosts, "marked default/old", "marked default/fixed", "marked default/new")...)
	seen, trend := first.firstSeenTimes(), first.awaitTrend("", "map[none:5]")

	refused := func(want string, args ...string) {
		result := runCommand(t, plainBuild,
			append([]string{"run", "--listen=127.0.0.1:0", env.kubeconfig(), "--data-dir", folder}, args...)...)
		require.Equal(t, 2, result.ExitCode())
		require.Contains(t, result.stderr, want)
	}
	refused("another process uses")
	refused("is for the embedded ledger", "--redis-url", env.redis.URL())
	terminate(first)
	path := filepath.Join(folder, "ledger.gob.gz")
	file, err := os.Open(path)
	require.NoError(t, err)
	defer file.Close()
	unzipped, err := gzip.NewReader(file)
	require.NoError(t, err)
	content, err := io.ReadAll(unzipped)
	require.NoError(t, err)
	require.Contains(t, string(content), "it is marked")
	require.NotContains(t, string(content), secret)

	env.apply(configMap("default/fixed", good))
	second := env.run(settings...)
	second.expect(append(hosts, "marked default/old", "marked default/new")...)
	delete(seen, "marked default/fixed")
	require.Equal(t, seen, second.firstSeenTimes())
	events, _ := second.history(since)
	require.Equal(t, []string{"opened marked default/new", "resolved marked default/fixed"}, events)
	require.Equal(t, trend.Points, second.awaitTrend("", "map[none:4]").Points[:len(trend.Points)])
	require.NotContains(t, second.Log(), "damaged")
	terminate(second)

	t.Log("a file that is cut short is refused, and kept")
	require.NoError(t, os.Truncate(path, 200))
	refused("ledger.gob.gz cannot be read")
	info, err := os.Stat(path)
	require.NoError(t, err)
	require.EqualValues(t, 200, info.Size())
}
