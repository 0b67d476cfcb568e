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

// stage is a cluster of one test's own.
type stage struct {
	t     testing.TB
	bed   *testbed.Bed
	kube  *testbed.Kube
	redis *testbed.Redis
	// build and user apply to the processes that are started next.
	build, user string
}

func newStage(t testing.TB) *stage {
	t.Helper()
	bed := testbed.For(t)
	if test, isTest := t.(*testing.T); isTest {
		test.Parallel()
	}
	kube, err := bed.StartKube(t.Context())
	require.NoError(t, err)
	redis, err := bed.StartRedis(t.Context())
	require.NoError(t, err)
	return &stage{t: t, bed: bed, kube: kube, redis: redis, build: raced, user: testbed.Auditor}
}

func (s *stage) parse(documents ...string) []*unstructured.Unstructured {
	s.t.Helper()
	content := manifest.Read("test", strings.NewReader("---\n"+strings.Join(documents, "\n---\n")))
	require.NoError(s.t, content.Err())
	return content.Objects()
}

func (s *stage) apply(documents ...string) {
	s.t.Helper()
	require.NoError(s.t, s.kube.Apply(s.t.Context(), s.parse(documents...)...))
}

// createMany creates copies of an object, with numbers added to its name.
func (s *stage) createMany(o *unstructured.Unstructured, n int) {
	s.t.Helper()
	copies, numbered := make([]json.RawMessage, n), o.DeepCopy()
	for i := range copies {
		var err error
		numbered.SetName(fmt.Sprintf("%s-%d", o.GetName(), i))
		copies[i], err = numbered.MarshalJSON()
		require.NoError(s.t, err)
	}
	require.NoError(s.t, s.kube.Load(s.t.Context(), copies))
}

func (s *stage) delete(documents ...string) {
	s.t.Helper()
	require.NoError(s.t, s.kube.Delete(s.t.Context(), s.parse(documents...)...))
}

// policies replaces the stage's policy file at one stroke, and returns the flag that names it.
func (s *stage) policies(documents ...string) string {
	s.t.Helper()
	draft, err := s.bed.Write("draft", []byte("---\n"+strings.Join(documents, "\n---\n")))
	require.NoError(s.t, err)
	path := filepath.Join(s.bed.Dir, "policies.yaml")
	require.NoError(s.t, os.Rename(draft, path))
	return "--policies=" + path
}

func (s *stage) requests(verb, resource string) []testbed.Request {
	s.t.Helper()
	requests, err := s.kube.Requests(verb, resource)
	require.NoError(s.t, err)
	return requests
}

func (s *stage) kubeconfig() string { return "--kubeconfig=" + s.kube.Kubeconfig(s.user) }

func (s *stage) relay() *testbed.Relay {
	relay, err := s.kube.StartRelay(s.user)
	require.NoError(s.t, err)
	s.t.Cleanup(relay.Close)
	return relay
}

// launch runs the binary, and fails the test at its end if that has crashed or raced.
func (s *stage) launch(id string, args ...string) *testbed.Process {
	s.t.Helper()
	process, err := s.bed.Start(id, binary(s.build), args...)
	require.NoError(s.t, err)
	s.t.Cleanup(func() {
		if log := process.Log(); strings.Contains(log, "DATA RACE") || strings.Contains(log, "\ngoroutine ") {
			s.t.Errorf("%s has crashed or raced:\n%s", id, log)
		} else if s.t.Failed() {
			s.t.Logf("%s:\n%s", id, process.Tail())
		}
	})
	return process
}

// start runs a role, and waits until it serves.
func (s *stage) start(role, id string, args ...string) *member {
	s.t.Helper()
	process := s.launch(id, testbed.WithDefaults(append([]string{role}, args...), "--id="+id, "--listen=127.0.0.1:0", s.kubeconfig())...)
	url, err := remote.Await(s.t.Context(), process)
	require.NoError(s.t, err)
	return &member{Process: process, t: s.t, url: string(url)}
}

// run starts a whole pool in one process, on the embedded ledger.
func (s *stage) run(args ...string) *member { return s.start("run", "solo", args...) }

func (s *stage) coordinator(id string, args ...string) *member {
	return s.start("coordinator", id, testbed.WithDefaults(args, "--redis-url="+s.redis.URL(), "--leader-election-namespace=default")...)
}

func (s *stage) worker(id string) *member { return s.start("worker", id, "--redis-url", s.redis.URL()) }

// pool starts workers named w1, w2 and so on, and then one coordinator.
func (s *stage) pool(size int, args ...string) (*member, []*member) {
	workers := make([]*member, size)
	for i := range workers {
		workers[i] = s.worker(fmt.Sprintf("w%d", i+1))
	}
	return s.coordinator("c1", args...), workers
}
