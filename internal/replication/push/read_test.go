package push

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/replication/replicationtest"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

// readEverything makes a pusher read in each of its ways, and returns how many decisions OPA has logged for that.
func (f *fixture) readEverything() int {
	f.Change(replicationtest.Pods, pod(1))
	f.Change(replicationtest.Data, replicationtest.ConfigMap("ns", "cm", "007", `[1e400, 12345678901234567890, "<é>"]`),
		replicationtest.ConfigMap("gone", "cm", "k", "1"))
	p := f.newPusher(f.Store)
	f.push(p)
	f.Change(replicationtest.Data, replicationtest.ConfigMap("gone", "cm"))
	f.advance(resyncInterval)
	f.push(p)

	restarted := replicationtest.NewStore(f.t)
	restarted.Change(replicationtest.Data, replicationtest.ConfigMap("ns", "cm", "007", "a: b: c", "new", "1"))
	f.push(f.newPusher(restarted))
	require.NoError(f.t, Probe{}.Run(f.t.Context(), f.url, ClientConfig{Token: noToken}))

	logged := strings.Count(f.opa.Log(), `"decision_id"`)
	require.Equal(f.t, `[1e400,12345678901234567890,"\u003cé\u003e"]`, f.query(`data.ns.cm["007"]`))
	require.Empty(f.t, f.query("data.gone"))
	require.Greater(f.t, strings.Count(f.opa.Log(), `"decision_id"`), logged, "a real query is logged")
	return logged
}

func TestAPusherAddsNothingToTheDecisionLog(t *testing.T) {
	require.Zero(t, newFixture(t, "decision_logs: {console: true}").readEverything())
}

func TestAnOPAThatForbidsTheCompileAPIIsStillFed(t *testing.T) {
	authz, err := testbed.For(t).Write("authz.rego", []byte("package system.authz\nallow := input.path[1] != `compile`"))
	require.NoError(t, err)
	f := newFixture(t, "decision_logs: {console: true}", "--authorization=basic", authz)
	require.ErrorContains(t, f.opa.Do(http.MethodPost, "/compile", "{}", nil), "401")
	require.Positive(t, f.readEverything())
}
