package e2e

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/finding"
	"github.com/shardkeeper/shardkeeper/internal/server"
	"github.com/shardkeeper/shardkeeper/internal/testbed"
)

// changeSamples is how often each change is timed.
const changeSamples = 20

// BenchmarkReferenceCluster takes -benchtime 1x. A cold audit's CPU is that of all
// the pool's processes and of Redis, from their start to the end of the audit.
func BenchmarkReferenceCluster(b *testing.B) {
	require.Equal(b, "1x", flag.Lookup("test.benchtime").Value.String(), "give -benchtime 1x")
	s := newReferenceStage(b)
	policies, want := libraryPolicies(b), expectedRows(b, "library-1000")
	for _, ids := range [][]string{{"w1"}, {"w1", "w2", "w3"}} {
		b.Run(fmt.Sprintf("cold/workers=%d", len(ids)), func(b *testing.B) {
			s := s.withFreshRedis(b)
			start := time.Now()
			leader, workers := s.pool(len(ids), policies...)
			standby := s.coordinator("c2", policies...)
			leader.awaitWorkers(ids...)
			wall := time.Since(start)
			leader.requireRows(want)
			used := stopAndMeasure(append(workers, leader, standby, &member{Process: s.redis.Process, t: b})...)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(wall.Seconds(), "wall-s")
			b.ReportMetric(used.cpu.Seconds(), "cpu-s")
			b.ReportMetric(float64(used.peakBytes>>20), "largest-MiB")
		})
	}
	b.Run("changes/workers=3", func(b *testing.B) { timeChanges(b, s.withFreshRedis(b), policies) })
}

func (s stage) withFreshRedis(b *testing.B) *stage {
	var err error
	s.t = b
	s.redis, err = s.bed.StartRedis(b.Context())
	require.NoError(b, err)
	return &s
}

// timeChanges reports the longest time from sending a change to seeing it in the API.
func timeChanges(b *testing.B, s *stage, policies []string) {
	policies = append(policies, s.policies(marked(`kinds: [{apiGroups: [""], kinds: [Pod]}], namespaceSelector: {matchExpressions: [{key: exempt, operator: DoesNotExist}]}`)))
	leader, workers := s.pool(3, policies...)
	leader.awaitWorkers("w1", "w2", "w3")
	here, there := s.ingressesApart(leader)
	pod := func(labels string) string {
		return thing("v1", "Pod", here+"/timed", labels, "spec: {containers: [{name: c, image: i}]}")
	}
	onPod := server.Filter{Constraint: "marked", Namespace: here}
	onIngress := server.Filter{Constraint: "K8sUniqueIngressHost", Namespace: here}
	s.apply(pod(good), ingress(here+"/timed", "timed.example.com"))

	longest := map[string]time.Duration{}
	measure := func(name string, change func(), filter server.Filter, present bool) {
		leader.awaitWorkers("w1", "w2", "w3")
		start := time.Now()
		change()
		testbed.Eventually(b, func() error {
			found, _, err := leader.findings(filter)
			if err == nil && present != slices.ContainsFunc(found, func(f finding.Finding) bool { return f.Object.Name == "timed" }) {
				err = errors.New(name + " does not show")
			}
			return err
		})
		longest[name] = max(longest[name], time.Since(start))
	}
	for range changeSamples {
		measure("break", func() { s.apply(pod(bad)) }, onPod, true)
		measure("fix", func() { s.apply(pod(good)) }, onPod, false)
		measure("break", func() { s.apply(pod(bad)) }, onPod, true)
		measure("relabel", func() { s.apply(namespace(here, "exempt: x")) }, onPod, false)
		measure("relabel", func() { s.apply(namespace(here, good)) }, onPod, true)
		measure("delete", func() { s.delete(pod(bad)) }, onPod, false)
		measure("clash", func() { s.apply(ingress(there+"/rival", "timed.example.com")) }, onIngress, true)
		measure("unclash", func() { s.delete(ingress(there+"/rival", "")) }, onIngress, false)
	}
	b.ReportMetric(0, "ns/op")
	for name, took := range longest {
		b.ReportMetric(float64(took.Milliseconds()), name+"-max-ms")
	}
	stopAndMeasure(append(workers, leader)...)
}

// ingressesApart has Ingresses split, which the reference cluster alone does not
// call for, by making them heavy for a while.
func (s *stage) ingressesApart(leader *member) (string, string) {
	ballast := []string{template("Ballast", `violation[{"msg": "never"}] { false }`)}
	for i := range 1000 {
		ballast = append(ballast, constraint("Ballast", fmt.Sprintf("b%d", i), onIngresses+", name: none"))
	}
	original, err := os.ReadFile(filepath.Join(s.bed.Dir, "policies.yaml"))
	require.NoError(s.t, err)
	await := func(done func(server.Status) bool) {
		leader.await(func(status server.Status) error {
			if !status.Complete || !done(status) {
				return fmt.Errorf("still waiting: %v", status.Problems)
			}
			return nil
		})
	}
	s.policies(append(ballast, string(original))...)
	await(func(status server.Status) bool { return kindIn(status, "Ingress").Slices > 1 })
	s.policies(string(original))
	await(func(status server.Status) bool { return len(status.Constraints) < len(ballast) })
	time.Sleep(3 * time.Second)
	await(func(server.Status) bool { return true })
	return s.apart("Ingress")
}
