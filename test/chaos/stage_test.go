package chaos

import (
	"context"
	"errors"
	"fmt"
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
	usualWorkers, mostWorkers = 3, 8
	// The timings are shorter than the defaults, to fit more faults in a run.
	leaseDuration = 4 * time.Second
	workerTimeout = 3 * time.Second
)

// stage is a pool with all that it depends on.
type stage struct {
	t       *testing.T
	program string
	bed     *testbed.Bed

	kube     *testbed.Kube
	gateway  *gateway
	redis    *redisPair
	front    *opaFront
	opas     []*opa
	workload *workload
	witness  *witness

	coordinators, workers []*member
	// trap may catch one command on its way to Redis.
	trap atomic.Pointer[trap]
	// ledgerLost and forbidden say what has happened since the pool was last complete.
	ledgerLost, forbidden atomic.Bool

	logMu sync.Mutex
	log   *os.File
}

// trap takes the first command that it wants, which then goes no further.
type trap struct {
	wants  func(*member, command) bool
	caught chan catch
}

type catch struct {
	command
	from *member
}

func (s *stage) members() []*member { return slices.Concat(s.coordinators, s.workers) }

// note adds to the record of the run, in the format of the members' logs.
func (s *stage) note(format string, args ...any) {
	s.logMu.Lock()
	defer s.logMu.Unlock()
	fmt.Fprintf(s.log, "time=%s %s\n", time.Now().Format("2006-01-02T15:04:05.000Z07:00"), fmt.Sprintf(format, args...))
}

// newStage returns once the pool has been complete. Its folder is kept if the test fails.
func newStage(t *testing.T, program string) *stage {
	ctx := t.Context()
	dir, err := os.MkdirTemp("", "shardkeeper-chaos") //nolint:usetesting // It outlives a failed test.
	require.NoError(t, err)
	s := &stage{t: t, program: program, bed: testbed.New(dir)}
	t.Cleanup(func() {
		if s.bed.Close(); t.Failed() {
			t.Logf("history.log and each process's log are in %s", dir)
		} else {
			_ = os.RemoveAll(dir)
		}
	})
	s.log, err = os.Create(filepath.Join(dir, "history.log"))
	require.NoError(t, err)
	t.Cleanup(func() { _ = s.log.Close() })

	s.kube, err = s.bed.StartKube(ctx)
	require.NoError(t, err)
	s.gateway, err = startGateway(s.bed, s.kube)
	require.NoError(t, err)
	t.Cleanup(s.gateway.close)
	s.redis, err = startRedisPair(ctx, s.bed)
	require.NoError(t, err)
	require.NoError(t, s.permit(ctx, ""))

	s.addMembers()
	s.startOPAs()
	for _, m := range s.coordinators {
		m.args = append(m.args, "--opa-url", s.front.URL+"/v1")
	}
	for _, m := range s.members()[:len(s.coordinators)+usualWorkers] {
		require.NoError(t, m.start(ctx, true))
	}
	policies, err := os.Open(filepath.Join("testdata", "policies.yaml"))
	require.NoError(t, err)
	defer policies.Close()
	require.NoError(t, s.kube.Apply(ctx, manifest.Read(policies.Name(), policies).Objects()...))
	s.workload, err = newWorkload(ctx, s.kube)
	require.NoError(t, err)
	s.witness = newWitness(s.workload.findings)
	for _, o := range s.opas {
		o.witness = newWitness(s.workload.opas)
	}
	require.NoError(t, s.awaitRecovery(ctx))
	return s
}

func (s *stage) addMembers() {
	add := func(role string, n int, args ...string) *member {
		m := &member{bed: s.bed, name: fmt.Sprintf("%c%d", role[0], n+1), program: s.program}
		var portErr, linkErr error
		m.port, portErr = s.bed.Port()
		m.link, linkErr = newLink(s.bed, s.redis.sentinel.Port, []string{s.redis.master.Port, s.redis.replica.Port}, func(c command) bool {
			set := s.trap.Load()
			if set == nil || !set.wants(m, c) || !s.trap.CompareAndSwap(set, nil) {
				return true
			}
			set.caught <- catch{command: c, from: m}
			return false
		})
		require.NoError(s.t, errors.Join(portErr, linkErr))
		s.t.Cleanup(m.link.close)
		redisURL := fmt.Sprintf("redis://%s?master_name=%s", testbed.Loopback(m.link.ports[s.redis.sentinel.Port]), testbed.SentinelMaster)
		m.args = append([]string{role, "--kubeconfig", s.gateway.kubeconfig, "--redis-url", redisURL}, args...)
		return m
	}
	for n := range 2 {
		s.coordinators = append(s.coordinators, add("coordinator", n,
			"--manage-crds", "--audit-interval=5s", "--log-violations=none", "--worker-timeout", workerTimeout.String(),
			"--leader-election-namespace=default", "--leader-elect-lease-duration", leaseDuration.String(),
			"--leader-elect-renew-deadline=3s", "--leader-elect-retry-period=500ms",
			"--replicate=v1/configmaps", "--replicate=networking.k8s.io/v1/ingresses", "--replicate-cluster=v1/namespaces", "--namespaces=opa",
			"--replication-config", filepath.Join(testbed.Root(), "test", "chaos", "testdata", "bundles.yaml")))
	}
	for n := range mostWorkers {
		s.workers = append(s.workers, add("worker", n))
	}
}

func (s *stage) startOPAs() {
	pushed, err := s.bed.StartOPA(s.t.Context(), "")
	require.NoError(s.t, err)
	s.front = startOPAFront(pushed)
	s.t.Cleanup(s.front.Close)
	balancer, err := startBalancer([]string{s.coordinators[0].port, s.coordinators[1].port})
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = balancer.Close() })
	s.opas = []*opa{{OPA: pushed, name: pushedOPA}}
	for _, bundle := range [][2]string{{deltaOPA, "deltas"}, {snapshotOPA, replication.DefaultView}} {
		polling, err := s.bed.StartOPA(s.t.Context(), bundleConfig(balancer.Addr(), bundle[1]))
		require.NoError(s.t, err)
		s.opas = append(s.opas, &opa{OPA: polling, name: bundle[0]})
	}
}

// withdrawable lists the resources that a fault may forbid.
func withdrawable() []string {
	return []string{"configmaps", "ingresses", "namespaces", "serviceaccounts", "leases", "constrainttemplates", "marked"}
}

// permit lets the pool use all that it needs, but for one resource.
func (s *stage) permit(ctx context.Context, except string) error {
	resources := slices.DeleteFunc(withdrawable(), func(resource string) bool { return resource == except })
	resources = append(resources, `"*/status"`, "tuned", "housed", "clashing", "customresourcedefinitions", "configs", "syncsets", "expansiontemplate")
	const rbac = "rbac.authorization.k8s.io"
	return testbed.Until(ctx, func() error {
		return s.kube.Apply(ctx,
			parse(`{apiVersion: %s/v1, kind: ClusterRole, metadata: {name: pool}, rules: [{apiGroups: ["*"], verbs: ["*"], resources: [%s]}]}`,
				rbac, strings.Join(resources, ", ")),
			parse(`{apiVersion: %[1]s/v1, kind: ClusterRoleBinding, metadata: {name: pool},
				roleRef: {apiGroup: %[1]s, kind: ClusterRole, name: pool}, subjects: [{apiGroup: %[1]s, kind: User, name: %s}]}`, rbac, testbed.Limited))
	})
}
