package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/test/testbed"
	"github.com/shardkeeper/shardkeeper/test/testbed/remote"
)

// environment is an API server and a Redis that one test has to itself.
type environment struct {
	t       testing.TB
	sandbox *testbed.Sandbox
	kube    *testbed.Kube
	redis   *testbed.Redis
	// build and user apply to the processes that are started next.
	build build
	user  string
}

// newEnvironment marks the test as parallel, and gives it an empty cluster.
func newEnvironment(t *testing.T) *environment {
	t.Helper()
	t.Parallel()
	return newEnvironmentOn(t, apiServers.Borrow(t))
}

func newEnvironmentOn(t testing.TB, kube *testbed.Kube) *environment {
	t.Helper()
	sandbox := testbed.For(t)
	redis, err := sandbox.StartRedis(t.Context())
	require.NoError(t, err)
	return &environment{t: t, sandbox: sandbox, kube: kube, redis: redis, build: raceBuild, user: testbed.Auditor}
}

func (e *environment) parse(documents ...string) []*unstructured.Unstructured {
	e.t.Helper()
	content := manifest.Read("test", strings.NewReader("---\n"+strings.Join(documents, "\n---\n")))
	require.NoError(e.t, content.Err())
	return content.Objects()
}

func (e *environment) apply(documents ...string) {
	e.t.Helper()
	require.NoError(e.t, e.kube.Apply(e.t.Context(), e.parse(documents...)...))
}

// createMany creates copies of an object, with numbers added to its name.
func (e *environment) createMany(o *unstructured.Unstructured, n int) {
	e.t.Helper()
	copies := make([]json.RawMessage, n)
	numbered := o.DeepCopy()
	for i := range copies {
		var err error
		numbered.SetName(fmt.Sprintf("%s-%d", o.GetName(), i))
		copies[i], err = numbered.MarshalJSON()
		require.NoError(e.t, err)
	}
	require.NoError(e.t, e.kube.Load(e.t.Context(), copies))
}

func (e *environment) delete(documents ...string) {
	e.t.Helper()
	require.NoError(e.t, e.kube.Delete(e.t.Context(), e.parse(documents...)...))
}

// policies atomically replaces the environment's policy file, and returns the flag that names it.
func (e *environment) policies(documents ...string) string {
	e.t.Helper()
	temporary, err := e.sandbox.Write("draft", []byte("---\n"+strings.Join(documents, "\n---\n")))
	require.NoError(e.t, err)
	path := filepath.Join(e.sandbox.Dir, "policies.yaml")
	require.NoError(e.t, os.Rename(temporary, path))
	return "--policies=" + path
}

func (e *environment) requests(verb, resource string) []testbed.Request {
	e.t.Helper()
	requests, err := e.kube.Requests(verb, resource)
	require.NoError(e.t, err)
	return requests
}

func (e *environment) kubeconfig() string { return "--kubeconfig=" + e.kube.Kubeconfig(e.user) }

func (e *environment) relay() *testbed.Relay {
	relay, err := e.kube.StartRelay(e.user)
	require.NoError(e.t, err)
	e.t.Cleanup(relay.Close)
	return relay
}

// launch starts the binary. At the end of the test, it fails the test if the process has crashed or reported a data race.
func (e *environment) launch(id string, args ...string) *testbed.Process {
	e.t.Helper()
	process, err := e.sandbox.Start(id, binary(e.t, e.build), args...)
	require.NoError(e.t, err)
	e.t.Cleanup(func() {
		if log := process.Log(); strings.Contains(log, "DATA RACE") || strings.Contains(log, "\ngoroutine ") {
			e.t.Errorf("%s has crashed or raced:\n%s", id, log)
		} else if e.t.Failed() {
			e.t.Logf("%s:\n%s", id, process.Tail())
		}
	})
	return process
}

// start runs a role, and waits until it serves.
func (e *environment) start(role, id string, args ...string) *member {
	e.t.Helper()
	process := e.launch(id, testbed.WithDefaults(append([]string{role}, args...), "--id="+id, "--listen=127.0.0.1:0", e.kubeconfig())...)
	url, err := remote.Await(e.t.Context(), process)
	require.NoError(e.t, err)
	return &member{Process: process, t: e.t, url: string(url)}
}

// run starts shardkeeper run: a coordinator and a worker in one process, by default with the embedded ledger.
func (e *environment) run(args ...string) *member { return e.start("run", "solo", args...) }

func (e *environment) coordinator(id string, args ...string) *member {
	return e.start("coordinator", id, testbed.WithDefaults(args, "--redis-url="+e.redis.URL(), "--leader-election-namespace=default")...)
}

func (e *environment) worker(id string) *member {
	return e.start("worker", id, "--redis-url", e.redis.URL())
}

// pool starts workers named w1, w2 and so on, and then one coordinator.
func (e *environment) pool(size int, args ...string) (*member, []*member) {
	workers := make([]*member, size)
	for i := range workers {
		workers[i] = e.worker(fmt.Sprintf("w%d", i+1))
	}
	return e.coordinator("c1", args...), workers
}
