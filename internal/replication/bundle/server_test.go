package bundle

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/open-policy-agent/opa/v1/ast"
	opabundle "github.com/open-policy-agent/opa/v1/bundle"
	"github.com/open-policy-agent/opa/v1/metrics"
	"github.com/open-policy-agent/opa/v1/storage"
	"github.com/open-policy-agent/opa/v1/storage/inmem"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/replication"
	"github.com/shardkeeper/shardkeeper/internal/replication/replicationtest"
)

const bundleName = replication.DefaultView

// replica is one coordinator's Server, with its Store. It has deltas turned on.
type replica struct {
	*Server
	*replicationtest.Store
	reported []pool.OPAStatus
	refusals []replication.Refusal
}

func newReplica(t *testing.T, unsynced ...string) *replica {
	r := &replica{Store: replicationtest.NewStore(t, unsynced...)}
	r.Settings.Default.Deltas = true
	r.Server = NewServer(r.Store, r.Settings.AllViews(), r, prometheus.NewRegistry())
	return r
}

func (r *replica) Put(status pool.OPAStatus, _ time.Duration, refusals ...replication.Refusal) {
	r.reported, r.refusals = append(r.reported, status), refusals
}

func (r *replica) List() []replication.StatusEntry {
	return []replication.StatusEntry{{OPAStatus: pool.OPAStatus{Bundle: bundleName}, Refusals: r.refusals, At: time.Now()}}
}

func (r *replica) LastRefusals(pool.OPAStatus) []replication.Refusal { return r.refusals }

// opa polls on one connection, and activates bundles with OPA's own library.
type opa struct {
	t        *testing.T
	conn     context.Context
	prefer   string
	etag     string
	store    storage.Store
	compiler *ast.Compiler
}

func newOPA(t *testing.T, prefer string) *opa {
	return &opa{t: t, conn: ConnContext(t.Context(), nil), prefer: prefer, store: inmem.New(), compiler: ast.NewCompiler()}
}

func (o *opa) get(from *replica) *httptest.ResponseRecorder {
	request := httptest.NewRequestWithContext(o.conn, http.MethodGet, "/", nil)
	request.Header.Set("If-None-Match", o.etag)
	request.Header.Set("Prefer", o.prefer)
	response := httptest.NewRecorder()
	from.ServeBundle(response, request, bundleName)
	return response
}

func (o *opa) read(response *httptest.ResponseRecorder) *opabundle.Bundle {
	require.Equal(o.t, http.StatusOK, response.Code, response.Body)
	read, err := opabundle.NewReader(response.Body).Read()
	require.NoError(o.t, err)
	return &read
}

// poll returns the type of the bundle that it has activated, "unchanged", or "rejected" if the bundle does not compile.
func (o *opa) poll(from *replica) string {
	response := o.get(from)
	if response.Code == http.StatusNotModified {
		return "unchanged"
	}
	read := o.read(response)
	compiler := ast.NewCompiler()
	if read.Type() == typeDelta {
		compiler = o.compiler
	}
	err := storage.Txn(o.conn, o.store, storage.WriteParams, func(txn storage.Transaction) error {
		return opabundle.Activate(&opabundle.ActivateOpts{
			Ctx: o.conn, Store: o.store, Txn: txn, Compiler: compiler, Metrics: metrics.New(),
			Bundles: map[string]*opabundle.Bundle{bundleName: read},
		})
	})
	if _, doesNotCompile := errors.AsType[ast.Errors](err); doesNotCompile {
		return "rejected"
	}
	require.NoError(o.t, err)
	o.etag, o.compiler = response.Header().Get("ETag"), compiler
	return read.Type()
}

// data returns the JSON of all but the markers and the empty namespaces that OPA leaves behind when a root goes.
func (o *opa) data() string {
	root, err := storage.ReadOne(o.conn, o.store, storage.Path{})
	require.NoError(o.t, err)
	data := maps.Clone(root.(map[string]any))
	maps.DeleteFunc(data, func(name string, value any) bool {
		return name == "system" || name == replication.MarkerRoot || len(value.(map[string]any)) == 0
	})
	encoded, _ := json.Marshal(data)
	return string(encoded)
}

func (o *opa) ready() bool {
	ready, err := storage.ReadOne(o.conn, o.store, storage.MustParsePath("/shardkeeper/_bundles/kubernetes/ready"))
	require.NoError(o.t, err)
	return ready.(bool)
}

func (o *opa) policies() map[string]string {
	texts := map[string]string{}
	require.NoError(o.t, storage.Txn(o.conn, o.store, storage.TransactionParams{}, func(txn storage.Transaction) error {
		ids, err := o.store.ListPolicies(o.conn, txn)
		for _, id := range ids {
			text, _ := o.store.GetPolicy(o.conn, txn, id)
			texts[strings.TrimSuffix(strings.TrimPrefix(id, bundleName+"/"), "/policy.rego")] = string(text)
		}
		return err
	}))
	return texts
}

func (o *opa) requireUnavailable(from *replica, why string) {
	response := o.get(from)
	require.Equal(o.t, http.StatusServiceUnavailable, response.Code)
	require.Contains(o.t, response.Body.String(), why)
}

func pod(n int) object.Raw { return replicationtest.Object("ns", "pod", n) }

func TestAfterAnyHistoryDeltasAndSnapshotsGiveWhatAFreshLoadWould(t *testing.T) {
	for seed := range uint64(3) {
		synctest.Test(t, func(t *testing.T) {
			history := replicationtest.NewHistory(seed)
			replicas := []*replica{newReplica(t), newReplica(t)}
			deltas, snapshots := newOPA(t, "modes=snapshot,delta"), newOPA(t, "modes=snapshot")
			counts := map[string]int{}
			for step := range 50 {
				for range 1 + step%3 {
					history.Step(replicas[0].Store, replicas[1].Store)
				}
				time.Sleep(minInterval)
				counts[deltas.poll(replicas[0])]++
				require.NotEqual(t, typeDelta, snapshots.poll(replicas[step%2]))
				require.Equal(t, deltas.etag, snapshots.etag, "equal content has one ETag on every replica")
				for _, o := range []*opa{deltas, snapshots} {
					require.JSONEq(t, history.Data(), o.data(), "seed %d, step %d", seed, step)
					require.Equal(t, history.Policies, o.policies(), "seed %d, step %d", seed, step)
					require.True(t, o.ready())
				}
			}
			require.Greater(t, counts[typeDelta], 10)
			require.Greater(t, counts[typeSnapshot], 10)
		})
	}
}

// OPAs keep their ETags across our upgrades, and replicas of two releases serve side by side during one.
func TestETagsAreThoseOfEarlierReleases(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newReplica(t)
		r.Change(replicationtest.Pods, pod(1))
		r.Change(replicationtest.Data, replicationtest.ConfigMap("ns", "data", "a", "1", "b", "2"))
		r.Change(replicationtest.Policies,
			replicationtest.ConfigMap("ns", "rules", "a", "package a\nx := data.z.f(1)", "z", "package z\nf(x) := x"))
		o := newOPA(t, "")
		o.poll(r)
		require.Equal(t, `"tZDxC6hNsQZGFhWAkDbp.cNg-a5UzTsxI..9h4FF9iCutDHldSba9IFmAO4U"`, o.etag)

		r.Change(replicationtest.Data, replicationtest.ConfigMap("ns", "broken", "a.json", "{"))
		r.Change(replicationtest.Policies,
			replicationtest.ConfigMap("ns", "more", "a", "package b\nx := data.elsewhere.f(1)", "b", "not Rego"))
		o = newOPA(t, "")
		require.Equal(t, `"tZDxC6hNsQZGFhWAkDbp.SUavrlKQ8yvg.pU1TCThV.fYlqUQBv0g9h4FF9iCutDHldSba9IFmAO4U~wait"`,
			o.get(r).Header().Get("ETag"))
		o.poll(r)
		require.Equal(t, `"tZDxC6hNsQZGFhWAkDbp.SUavrlKQ8yvg.N7EYumL4.9h4FF9iCutDHldSba9IFmAO4U~wait"`, o.etag)
	})
}

func TestNoBundleIsServedUntilItWouldBeComplete(t *testing.T) {
	r := newReplica(t, replicationtest.Pods)
	newOPA(t, "").requireUnavailable(r, "these have not been read yet: "+replicationtest.Pods)
	r.Change(replicationtest.Pods)
	r.Change(replicationtest.Policies, replicationtest.ConfigMap("ns", "rules", "a", "not Rego"))
	newOPA(t, "").requireUnavailable(r, "every policy is broken, such as ns/rules/a")
}

func TestAReplicaThatIsBehindNeverMovesAnOPABackwards(t *testing.T) {
	ahead, behind := newReplica(t), newReplica(t)
	ahead.Change(replicationtest.Pods, pod(1))
	o := newOPA(t, "")
	o.poll(ahead)

	o.conn = ConnContext(t.Context(), nil)
	behind.OnRefresh = func() { behind.Build(t.Context(), true) }
	o.requireUnavailable(behind, "the ledger is out of reach")
	require.Equal(t, typeSnapshot, newOPA(t, "").poll(behind), "a stale bundle is better than none")

	o.conn = ConnContext(t.Context(), nil)
	behind.OnRefresh = func() { behind.Change(replicationtest.Pods, pod(1)) }
	require.Equal(t, "unchanged", o.poll(behind))
}

func TestAnOPAKeepsAKeyWhoseLastGoodVersionOnlyItHas(t *testing.T) {
	for source, good := range map[string]string{replicationtest.Data: "1", replicationtest.Policies: "package a"} {
		synctest.Test(t, func(t *testing.T) {
			before, restarted := newReplica(t), newReplica(t)
			before.Change(source, replicationtest.ConfigMap("ns", "cm", "k.json", good))
			o := newOPA(t, "")
			o.poll(before)
			for _, r := range []*replica{before, restarted} {
				r.Change(source, replicationtest.ConfigMap("ns", "cm", "k.json", "{"))
				r.Change(replicationtest.Policies, replicationtest.ConfigMap("ns", "other", "k", "package other"))
			}
			o.requireUnavailable(restarted, "ns/cm/k.json cannot be served")
			require.Equal(t, typeSnapshot, o.poll(before))
			require.True(t, o.ready())

			fresh := newOPA(t, "")
			fresh.poll(restarted)
			require.False(t, fresh.ready())

			restarted.Change(source, replicationtest.ConfigMap("ns", "cm"))
			require.Equal(t, typeSnapshot, o.poll(restarted), "a deleted key may go")
			fresh.poll(restarted)
			require.True(t, fresh.ready())
		})
	}
}

func TestALongPollEndsAtAChangeOrAtItsTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newReplica(t)
		o := newOPA(t, "modes=snapshot;wait=30")
		o.poll(r)
		start := time.Now()
		require.Equal(t, "unchanged", o.poll(r))
		require.Equal(t, 30*time.Second, time.Since(start))

		time.AfterFunc(5*time.Second, func() { r.Change(replicationtest.Pods, pod(1)) })
		require.Equal(t, typeSnapshot, o.poll(r))
		require.Equal(t, 35*time.Second, time.Since(start))
	})
}

func TestSnapshotsArePacedAndShared(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newReplica(t)
		first, second := newOPA(t, ""), newOPA(t, "")
		first.poll(r)
		start := time.Now()
		r.Change(replicationtest.Pods, pod(1))
		second.poll(r)
		require.Equal(t, first.etag, second.etag, "a new OPA gets the last snapshot while the next is not due")
		require.Equal(t, typeSnapshot, first.poll(r))
		require.Equal(t, typeSnapshot, second.poll(r))
		require.Equal(t, minInterval, time.Since(start))
		require.Contains(t, second.data(), `"n":1`)
	})
}

func TestAnOPAThatKeepsRejectingDeltasGetsOnlySnapshots(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newReplica(t)
		o := newOPA(t, "modes=snapshot,delta")
		o.poll(r)
		for n := range maxRejectedDeltas {
			r.Change(replicationtest.Pods, pod(n))
			require.Equal(t, typeDelta, o.read(o.get(r)).Type())
			require.Equal(t, typeSnapshot, o.poll(r))
		}
		r.Change(replicationtest.Pods, pod(9))
		require.Equal(t, typeSnapshot, o.poll(r))
	})
}

func TestAPolicyThatAnOPARejectsIsLeftOutAndOfferedAgainLater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newReplica(t)
		r.Change(replicationtest.Policies, replicationtest.ConfigMap("ns", "cm", "plain", "package plain",
			"a", "package a\nx := data.elsewhere.f(1)", "b", "package b\nx := data.elsewhere.g(1)"))
		o := newOPA(t, "")
		for _, offer := range []string{"both", "a", "b"} {
			require.Equal(t, "rejected", o.poll(r), offer)
		}
		require.Equal(t, typeSnapshot, o.poll(r))
		require.Equal(t, map[string]string{"ns/cm/plain": "package plain"}, o.policies())
		require.False(t, o.ready())
		require.Equal(t, "unchanged", o.poll(r))
		time.Sleep(firstRetry)
		require.Len(t, o.read(o.get(r)).Modules, 2)
	})
}

func TestAStatusReportShowsLagAndSilence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newReplica(t)
		o := newOPA(t, "")
		revision := o.read(o.get(r)).Manifest.Revision
		report := func(allowed bool) {
			body := `{"labels": {"id": "a"}, "bundles": {"alias": {"active_revision": "` + revision + `"},
				"other": {"active_revision": "1"}}}`
			request := httptest.NewRequest(http.MethodPost, "/", strings.NewReader(body))
			r.ServeStatus(httptest.NewRecorder(), request, func(string) bool { return allowed })
		}
		report(false)
		require.Empty(t, r.reported)
		report(true)
		require.Equal(t, []pool.OPAStatus{{ID: "a", Bundle: bundleName, Revision: revision, Loaded: true}}, r.reported)

		entry := replication.StatusEntry{OPAStatus: r.reported[0], At: time.Now()}
		time.Sleep(time.Minute)
		require.Equal(t, r.reported[0], r.Status(entry))
		r.Change(replicationtest.Pods, pod(1))
		time.Sleep(3 * time.Second)
		require.InDelta(t, 3, r.Status(entry).LagSeconds, 0)
		time.Sleep(livenessTimeout)
		require.Contains(t, r.Status(entry).Error, "it has not reported for over 5 minutes")
	})
}
