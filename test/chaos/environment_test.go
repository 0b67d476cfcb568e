package chaos

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/replication"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

const (
	defaultWorkers, maxWorkers = 3, 8
	// The timings are shorter than the defaults, to fit more faults in a run.
	leaseDuration = 4 * time.Second
	workerTimeout = 3 * time.Second
)

// environment is a pool with all that it depends on.
type environment struct {
	t       *testing.T
	program string
	sandbox *testbed.Sandbox

	kube     *testbed.Kube
	apiProxy *apiProxy
	redis    *redisPair
	opaProxy *opaProxy
	opas     []*opa
	workload *workload
	checker  *checker

	coordinators, workers []*member
	// interceptors has each *interceptor as a key, until that has caught its command.
	interceptors sync.Map
	// ledgerLost and forbidden record whether Redis has lost data, and whether a permission was withdrawn, since the
	// pool was last complete.
	ledgerLost, forbidden atomic.Bool

	logMu sync.Mutex
	log   *os.File
}

// interceptor takes the first command that wants accepts. That command is not passed on to Redis.
type interceptor struct {
	wants  func(*member, command) bool
	caught chan interceptedCommand
}

type interceptedCommand struct {
	command
	from *member
}

func (e *environment) members() []*member { return slices.Concat(e.coordinators, e.workers) }

// logf writes to history.log, with the same timestamps as the members' logs.
func (e *environment) logf(format string, args ...any) {
	e.logMu.Lock()
	defer e.logMu.Unlock()
	fmt.Fprintf(e.log, "time=%s %s\n", time.Now().Format("2006-01-02T15:04:05.000Z07:00"), fmt.Sprintf(format, args...))
}

// newEnvironment returns once the pool has been complete. Its folder is kept if the test fails.
func newEnvironment(t *testing.T, program string) *environment {
	ctx := t.Context()
	dir, err := os.MkdirTemp("", "shardkeeper-chaos") //nolint:usetesting // It outlives a failed test.
	require.NoError(t, err)
	env := &environment{t: t, program: program, sandbox: testbed.NewForTests(dir)}
	t.Cleanup(func() {
		env.sandbox.Close()
		if t.Failed() {
			t.Logf("history.log and each process's log are in %s", dir)
		} else {
			_ = os.RemoveAll(dir)
		}
	})
	env.log, err = os.Create(filepath.Join(dir, "history.log"))
	require.NoError(t, err)
	t.Cleanup(func() { _ = env.log.Close() })

	env.kube, err = env.sandbox.StartKube(ctx)
	require.NoError(t, err)
	env.apiProxy, err = startAPIProxy(env.sandbox, env.kube)
	require.NoError(t, err)
	t.Cleanup(env.apiProxy.close)
	env.redis, err = startRedisPair(ctx, env.sandbox)
	require.NoError(t, err)
	require.NoError(t, env.permit(ctx, ""))

	env.addMembers()
	env.startOPAs()
	for _, m := range env.coordinators {
		m.args = append(m.args, "--opa-url", env.opaProxy.URL+"/v1")
	}
	for _, m := range env.members()[:len(env.coordinators)+defaultWorkers] {
		require.NoError(t, m.start(ctx, true))
	}
	policies, err := os.Open(filepath.Join("testdata", "policies.yaml"))
	require.NoError(t, err)
	defer policies.Close()
	require.NoError(t, env.kube.Apply(ctx, manifest.Read(policies.Name(), policies).Objects()...))
	env.workload, err = newWorkload(ctx, env.kube)
	require.NoError(t, err)
	env.checker = newChecker(env.workload.findings)
	for _, o := range env.opas {
		o.checker = newChecker(env.workload.opas)
	}
	require.NoError(t, env.awaitRecovery(ctx))
	return env
}

func (e *environment) addMembers() {
	add := func(role string, n int, args ...string) *member {
		m := &member{sandbox: e.sandbox, name: fmt.Sprintf("%c%d", role[0], n+1), program: e.program}
		var portErr, linkErr error
		m.port, portErr = e.sandbox.Port()
		m.redisProxy, linkErr = newRedisProxy(e.sandbox, e.redis.sentinel.Port,
			[]string{e.redis.master.Port, e.redis.replica.Port}, func(c command) bool {
				for key := range e.interceptors.Range {
					if set := key.(*interceptor); set.wants(m, c) && e.interceptors.CompareAndDelete(set, nil) {
						set.caught <- interceptedCommand{command: c, from: m}
						return false
					}
				}
				return true
			})
		require.NoError(e.t, errors.Join(portErr, linkErr))
		e.t.Cleanup(m.redisProxy.close)
		redisURL := fmt.Sprintf("redis://%s?master_name=%s", testbed.Loopback(m.redisProxy.ports[e.redis.sentinel.Port]),
			testbed.SentinelMaster)
		m.args = append([]string{role, "--kubeconfig", e.apiProxy.kubeconfig, "--redis-url", redisURL}, args...)
		return m
	}
	for n := range 2 {
		e.coordinators = append(e.coordinators, add("coordinator", n,
			"--manage-crds", "--audit-interval=5s", "--log-violations=none", "--worker-timeout", workerTimeout.String(),
			"--leader-election-namespace=default", "--leader-elect-lease-duration", leaseDuration.String(),
			"--leader-elect-renew-deadline=3s", "--leader-elect-retry-period=500ms",
			"--replicate=v1/configmaps", "--replicate=networking.k8s.io/v1/ingresses",
			"--replicate-cluster=v1/namespaces", "--namespaces=opa",
			"--replication-config", filepath.Join(testbed.Root(), "test", "chaos", "testdata", "bundles.yaml")))
	}
	for n := range maxWorkers {
		e.workers = append(e.workers, add("worker", n))
	}
}

func (e *environment) startOPAs() {
	pushed, err := e.sandbox.StartOPA(e.t.Context(), "")
	require.NoError(e.t, err)
	e.opaProxy = startOPAProxy(pushed)
	e.t.Cleanup(e.opaProxy.Close)
	balancer, err := startBalancer([]string{e.coordinators[0].port, e.coordinators[1].port})
	require.NoError(e.t, err)
	e.t.Cleanup(func() { _ = balancer.Close() })
	other := httptest.NewServer(http.HandlerFunc(serveOtherBundle))
	e.t.Cleanup(other.Close)
	e.opas = []*opa{{OPA: pushed, name: pushedOPA}}
	for _, bundle := range [][2]string{{deltaOPA, "deltas"}, {snapshotOPA, replication.DefaultView}} {
		polling, err := e.sandbox.StartOPA(e.t.Context(), bundleConfig(balancer.Addr(), bundle[1], other.URL))
		require.NoError(e.t, err)
		e.opas = append(e.opas, &opa{OPA: polling, name: bundle[0]})
	}
}

// withdrawable lists the resources that a fault may forbid.
func withdrawable() []string {
	return []string{"configmaps", "ingresses", "namespaces", "serviceaccounts", "leases", "constrainttemplates", "marked"}
}

// permit grants the pool every resource that it needs, except one.
func (e *environment) permit(ctx context.Context, except string) error {
	resources := slices.DeleteFunc(withdrawable(), func(resource string) bool { return resource == except })
	resources = append(resources, `"*/status"`, "tuned", "widened", "housed", "clashing", "customresourcedefinitions",
		"configs", "syncsets", "expansiontemplate", "validatingadmissionpolicies", "validatingadmissionpolicybindings")
	const rbac = "rbac.authorization.k8s.io"
	return testbed.Until(ctx, func() error {
		return e.kube.Apply(ctx,
			parse(`{apiVersion: %s/v1, kind: ClusterRole, metadata: {name: pool},
				rules: [{apiGroups: ["*"], verbs: ["*"], resources: [%s]}]}`,
				rbac, strings.Join(resources, ", ")),
			parse(`{apiVersion: %[1]s/v1, kind: ClusterRoleBinding, metadata: {name: pool},
				roleRef: {apiGroup: %[1]s, kind: ClusterRole, name: pool},
				subjects: [{apiGroup: %[1]s, kind: User, name: %s}]}`, rbac, testbed.Limited))
	})
}
