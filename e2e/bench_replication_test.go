package e2e

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/shardkeeper/shardkeeper/internal/pace"
)

const (
	// peerVariable may name a kube-mgmt binary, to be measured in the same run.
	peerVariable     = "KUBE_MGMT"
	changesPerSecond = 200
	changeSeconds    = 15
	referencePods    = "3764"
	countPods        = "count([1 | data.kubernetes.pods[_][_]])"
)

func referenceResources() []string {
	return []string{
		"--replicate=v1/pods", "--replicate=v1/configmaps", "--replicate=v1/services", "--replicate=apps/v1/deployments", "--replicate-cluster=v1/namespaces",
		"--enable-policies=false", "--enable-data=false",
	}
}

func awaitReference(o opa) {
	o.expectQuery(countPods, referencePods)
	o.expectQuery("count([1 | count(data.kubernetes[_]) > 0])", "5")
}

// BenchmarkReplication takes -benchtime 1x.
func BenchmarkReplication(b *testing.B) {
	s := newReferenceStage(b)
	s.createMany(s.parse(configMap("default/ticker", good))[0], 100)
	sidecars := [][2]string{{"shardkeeper", binary(plain)}}
	if peer := os.Getenv(peerVariable); peer != "" {
		sidecars = append(sidecars, [2]string{"kube-mgmt", peer})
	}
	start := func(b *testing.B, program string, args ...string) *member {
		process, err := s.bed.Start("sidecar", program, slices.Concat([]string{s.kubeconfig()}, referenceResources(), args)...)
		require.NoError(b, err)
		b.Cleanup(process.Kill)
		b.ReportMetric(0, "ns/op")
		return &member{Process: process, t: b}
	}
	newOPA := func(b *testing.B) opa {
		o := s.withFreshRedis(b).opa("")
		b.Cleanup(o.Kill)
		return o
	}
	for range 3 {
		for _, sidecar := range sidecars {
			b.Run("first-load/"+sidecar[0], func(b *testing.B) {
				target, began := newOPA(b), time.Now()
				m := start(b, sidecar[1], target.flag())
				awaitReference(target)
				b.ReportMetric(time.Since(began).Seconds(), "wall-s")
				b.ReportMetric(float64(peakResident(m)>>20), "peak-MiB")
				m.Kill()
				b.ReportMetric((m.Wait().UserTime() + m.Wait().SystemTime()).Seconds(), "cpu-s")
			})
		}
	}
	for _, sidecar := range sidecars {
		b.Run("changes/"+sidecar[0], func(b *testing.B) {
			target, clock := newOPA(b), &stopwatch{}
			start(b, sidecar[1], target.behind(clock.observe))
			awaitReference(target)
			clock.run(b, s)
		})
	}
	for _, count := range []int{1, 10} {
		b.Run(fmt.Sprintf("traffic/opas=%d", count), func(b *testing.B) {
			relay, args := s.withFreshRedis(b).relay(), []string{}
			opas := make([]opa, count)
			for i := range opas {
				opas[i] = newOPA(b)
				args = append(args, opas[i].flag())
			}
			start(b, binary(plain), append(args, relay.kubeconfig)...)
			for _, o := range opas {
				awaitReference(o)
			}
			b.ReportMetric(float64(relay.received.Load()), "api-server-bytes")
		})
	}
}

// stopwatch times changes, from the API server's answer to OPA's.
type stopwatch struct {
	mu      sync.Mutex
	arrived map[int]time.Time
}

func (c *stopwatch) observe(w http.ResponseWriter, r *http.Request, opa http.Handler) {
	body, _ := io.ReadAll(r.Body)
	r.Body = io.NopCloser(bytes.NewReader(body))
	opa.ServeHTTP(w, r)
	now := time.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.arrived == nil {
		return
	}
	for _, found := range regexp.MustCompile(`"tick":"(\d+)"`).FindAllSubmatch(body, -1) {
		if tick, _ := strconv.Atoi(string(found[1])); c.arrived[tick].IsZero() {
			c.arrived[tick] = now
		}
	}
}

func (c *stopwatch) run(b *testing.B, s *stage) {
	configMaps, err := s.kube.Resource(b.Context(), s.parse(configMap("default/any", good))[0])
	require.NoError(b, err)
	c.mu.Lock()
	c.arrived = map[int]time.Time{}
	c.mu.Unlock()
	written, began := make([]time.Time, changesPerSecond*changeSeconds), time.Now()
	var writers errgroup.Group
	for tick := range written {
		time.Sleep(time.Until(began.Add(time.Duration(tick) * time.Second / changesPerSecond)))
		writers.Go(func() error {
			_, err := configMaps.Patch(b.Context(), fmt.Sprintf("ticker-%d", tick%100), types.MergePatchType,
				fmt.Appendf(nil, `{"data": {"tick": "%d"}}`, tick), metav1.PatchOptions{})
			written[tick] = time.Now()
			return err
		})
	}
	require.NoError(b, writers.Wait())
	time.Sleep(3 * time.Second)
	c.mu.Lock()
	defer c.mu.Unlock()
	var delays []time.Duration
	for tick, at := range written {
		// A change that a later one has overtaken arrives with that.
		for later := tick; later < len(written); later += 100 {
			if arrived, found := c.arrived[later]; found {
				delays = append(delays, arrived.Sub(at))
				break
			}
		}
	}
	require.Len(b, delays, len(written))
	slices.Sort(delays)
	b.ReportMetric(float64(delays[len(delays)/2].Microseconds())/1000, "p50-ms")
	b.ReportMetric(float64(delays[len(delays)*99/100].Microseconds())/1000, "p99-ms")
}

// BenchmarkSlowOPA loads 2,000 ConfigMaps, 20 of which are rewritten every second,
// into an OPA that takes 2 s for each request. It takes -benchtime 1x.
func BenchmarkSlowOPA(b *testing.B) {
	s := newStage(b)
	s.build = plain
	s.createMany(s.parse(holding("default/cm", asData, "value", "0"))[0], 2000)
	for name, way := range map[string][2]string{
		"replicated": {"--replicate=v1/configmaps", "count(data.kubernetes.configmaps.default)"},
		"as-data":    {"--namespaces=default", "count(data.default)"},
	} {
		b.Run(name, func(b *testing.B) {
			s := s.withFreshRedis(b)
			ctx, stop := context.WithCancel(b.Context())
			var rewriting sync.WaitGroup
			defer rewriting.Wait()
			defer stop()
			rewriting.Go(func() {
				for i := 0; pace.Sleep(ctx, time.Second/20); i++ {
					_ = s.kube.Apply(ctx, s.parse(holding(fmt.Sprintf("default/cm-%d", i%20), asData, "value", strconv.Itoa(i)))...)
				}
			})
			target, began := s.opa(""), time.Now()
			m := s.run(way[0], target.behind(func(w http.ResponseWriter, r *http.Request, opa http.Handler) {
				time.Sleep(2 * time.Second)
				opa.ServeHTTP(w, r)
			}))
			defer m.Kill()
			target.expectQuery(way[1], "2000")
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(time.Since(began).Seconds(), "all-arrived-s")
			time.Sleep(8 * time.Second)
			var lag float64
			for range 50 {
				lag = max(lag, metric("shardkeeper_opa_max_lag_seconds", m))
				time.Sleep(200 * time.Millisecond)
			}
			b.ReportMetric(lag, "max-lag-s")
		})
	}
}
