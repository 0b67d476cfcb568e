package e2e

import (
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

// dataRoutes returns the routes that reveal the cluster's contents, for a pool that replicates and has the constraint marked.
func dataRoutes() []string {
	return []string{
		api.ViolationsPath, api.SearchPath, api.ExportPath, api.HistoryPath, api.ShardsPath,
		api.ConstraintsPath + "Marked/marked", "/bundles/kubernetes",
	}
}

func (m *member) request(method, path, host string, header http.Header) (code int, body string) {
	m.t.Helper()
	request, err := http.NewRequestWithContext(m.t.Context(), method, m.url+path, strings.NewReader(""))
	require.NoError(m.t, err)
	request.Host = host
	request.Header = header
	response, err := http.DefaultClient.Do(request)
	require.NoError(m.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(m.t, err)
	return response.StatusCode, string(text)
}

func TestTwoClustersDoNotMixInOneRedis(t *testing.T) {
	env := newEnvironment(t)
	env.apply(configMap("default/first", bad))
	flags := []string{env.policies(marked(onConfigMaps)), "--replicate=v1/configmaps", "--redis-url", env.redis.URL()}
	first := env.run(flags...)
	first.expect("marked default/first")

	other := newEnvironmentOn(t, apiServers.Borrow(t))
	other.apply(configMap("default/second", bad), grant(allow("list, watch", "", "configmaps")))
	var down atomic.Bool
	down.Store(true)
	intruder := other.start("run", "intruder", append(flags, "--kubeconfig="+other.kube.Proxy(t, testbed.Auditor,
		func(w http.ResponseWriter, r *http.Request, server http.Handler) {
			if down.Load() {
				w.WriteHeader(http.StatusServiceUnavailable)
			} else {
				server.ServeHTTP(w, r)
			}
		}))...)
	other.user = testbed.Limited
	withoutUID := other.start("run", "limited", flags...)

	refuses := func(m *member, reason string) {
		t.Helper()
		m.awaitRoute(api.ViolationsPath, http.StatusServiceUnavailable, reason)
		m.awaitRoute("/readyz", http.StatusServiceUnavailable, reason)
		for _, path := range append(dataRoutes(), api.StatusPath, api.TrendPath, "/metrics") {
			code, body := m.request(http.MethodGet, path, "localhost", nil)
			require.NotRegexp(t, `first|solo|marked|"complete":true`, body, path)
			if slices.Contains(dataRoutes(), path) {
				require.Equal(t, http.StatusServiceUnavailable, code, path)
			}
		}
	}
	refuses(intruder, "until this process knows its cluster")
	refuses(withoutUID, "audits another cluster, or reaches it another way")
	down.Store(false)
	refuses(intruder, "audits another cluster; give each cluster its own --pool")

	// After its leader exits, the ledger still belongs to the first cluster, and keeps the finding's firstSeen.
	before, _, err := first.findings(api.Filter{})
	require.NoError(t, err)
	terminate(first)
	other.user = testbed.Auditor
	other.start("run", "second", append(flags, "--pool", "second")...).expect("marked default/second")
	refuses(intruder, "audits another cluster")
	refuses(withoutUID, "audits another cluster")
	first = env.run(flags...)
	first.expect("marked default/first")
	after, _, err := first.findings(api.Filter{})
	require.NoError(t, err)
	require.Equal(t, before, after)
}

func TestAWebPageGetsNothingFromAPoolOnLoopback(t *testing.T) {
	env := newEnvironment(t)
	env.apply(configMap("default/private", bad))
	flags := []string{env.policies(marked(onConfigMaps)), "--replicate=v1/configmaps"}
	local := env.start("run", "local", flags...)
	proxied := env.start("run", "proxied", append(flags, "--allow-unauthenticated")...)
	for _, pool := range []*member{local, proxied} {
		pool.expect("marked default/private")
		pool.awaitRoute("/bundles/kubernetes", http.StatusOK, "")
	}

	for _, path := range append(dataRoutes(), api.StatusPath, api.TrendPath, "/metrics", "/healthz", "/") {
		for _, host := range []string{"site.example", "site.example:8080", "localhost.site.example", "127.0.0.1.site.example"} {
			code, body := local.request(http.MethodGet, path, host, nil)
			require.Equal(t, http.StatusForbidden, code, "%s%s", host, path)
			require.Contains(t, body, "the Host is not a name of loopback")
		}
		for _, host := range []string{"localhost:8080", "LOCALHOST", "pool.localhost", "127.0.0.1:1", "[::1]:8080"} {
			code, _ := local.request(http.MethodGet, path, host, nil)
			require.Equal(t, http.StatusOK, code, "%s%s", host, path)
		}
		code, _ := proxied.request(http.MethodGet, path, "site.example", nil)
		require.Equal(t, http.StatusOK, code, path)
	}

	code, body := local.request(http.MethodPost, "/status", "localhost", http.Header{"Origin": {"https://site.example"}})
	require.Equal(t, http.StatusForbidden, code)
	require.Contains(t, body, "a page of another site")
}

func TestTheContentsOfASecretNeverReachTheLog(t *testing.T) {
	env := newEnvironment(t)
	const onSecrets, encoded = `kinds: [{apiGroups: [""], kinds: [Secret]}]`, "aHVudGVyMg=="
	env.apply(objectYAML("v1", "Secret", "default/db", bad, "data: {password: "+encoded+"}"), configMap("default/db", bad))
	pool := env.run("--log-violations=all", "--audit-interval=1", env.policies(
		marked(onSecrets),
		rule("Quoting", `violation[{"msg": m, "details": {"m": m}}] { m := input.review.object.data.password }`, onSecrets),
		rule("Joining", `violation[{"msg": m}] { m := data.inventory.namespace["default"].v1.Secret[input.review.name].data.password }`,
			onConfigMaps+", name: db")))
	pool.expect("marked default/db", "quoting default/db", "joining default/db")
	awaitLog(t, pool.Process, "event_type=audit_finished")
	pool.awaitRoute(api.ViolationsPath, http.StatusOK, encoded)
	require.NotContains(t, pool.Log(), encoded)
	require.Regexp(t, `it is marked.*constraint_name=marked`, pool.Log())
	require.Regexp(t, `may quote a Secret.*constraint_name=quoting`, pool.Log())
	require.Regexp(t, `may quote a Secret.*constraint_name=joining`, pool.Log())
}
