package main

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shardkeeper/shardkeeper/internal/util/loop"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

const (
	churnedPods = 200
	// Only some Pods are timed, so that polling for their findings costs little.
	timedOneIn = 4
	// The labels that carry a change's number.
	timedLabel, untimedLabel = "bench-timed", "bench-untimed"
)

// churn changes Pods at a steady rate. Each change has a number, and gives its Pod a new image, so that policies
// on images cannot use a cached verdict.
type churn struct {
	pods []*pod
	// interval is the time between changes.
	interval time.Duration
	// first is the number of the first change. No two churns share a number.
	first int
	// took is how long the API server needed for all changes.
	took time.Duration

	mu      sync.Mutex
	timings []changeTiming
}

// changeTiming holds when a change was sent, when the API server answered, and when its effect was seen.
type changeTiming struct{ sent, stored, arrived time.Time }

// delay counts from the API server's answer. It is zero if the effect was seen before that.
func (t changeTiming) delay() time.Duration { return max(t.arrived.Sub(t.stored), 0) }

func (t changeTiming) writeLatency() time.Duration { return t.stored.Sub(t.sent) }

// newChurn prepares a churn at --rate. It updates each of its Pods once.
func (e *environment) newChurn(ctx context.Context) (*churn, error) {
	return e.newChurnFor(ctx, e.rate, e.window)
}

// newChurnFor is newChurn with another rate than --rate, or another length than --window.
func (e *environment) newChurnFor(ctx context.Context, rate int, length time.Duration) (*churn, error) {
	pods, err := e.somePods(ctx, churnedPods)
	if err != nil {
		return nil, err
	}
	for _, pod := range pods {
		// This turns off managedFields for the Pod. With them, two cores cannot take 200 updates a second.
		pod.ManagedFields = []metav1.ManagedFieldsEntry{{}}
		if err := pod.update(ctx); err != nil {
			return nil, err
		}
	}
	c := &churn{
		pods: pods, interval: time.Second / time.Duration(rate), first: e.changes,
		timings: make([]changeTiming, max(int(length.Seconds()), 1)*rate),
	}
	e.changes += len(c.timings)
	return c, nil
}

func (c *churn) isTimed(change int) bool { return change%len(c.pods)%timedOneIn == 0 }

func (c *churn) run(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	began := time.Now()
	for i, pod := range c.pods {
		label := untimedLabel
		if c.isTimed(i) {
			label = timedLabel
		}
		group.Go(func() error {
			for change := i; change < len(c.timings); change += len(c.pods) {
				loop.Sleep(ctx, time.Until(began.Add(time.Duration(change)*c.interval)))
				number := strconv.Itoa(c.first + change)
				metav1.SetMetaDataLabel(&pod.ObjectMeta, label, number)
				pod.Spec.Containers[0].Image = "registry.example.com/bench:v" + number
				c.timings[change].sent = time.Now()
				if err := pod.update(ctx); err != nil {
					return err
				}
				c.timings[change].stored = time.Now()
			}
			return nil
		})
	}
	err := group.Wait()
	c.took = time.Since(began)
	return err
}

// markArrived records the arrival of a change, and of any earlier change to the same Pod that was never seen.
func (c *churn) markArrived(number int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for change := number - c.first; change >= 0 && change < len(c.timings) && c.timings[change].arrived.IsZero(); change -= len(c.pods) {
		c.timings[change].arrived = time.Now()
	}
}

// awaitTimed waits until all timed changes have arrived, and returns them. Call it after run.
func (c *churn) awaitTimed(ctx context.Context, processes []*testbed.Process) (timed []changeTiming, err error) {
	err = await(ctx, pollInterval, processes, func() error {
		c.mu.Lock()
		defer c.mu.Unlock()
		timed = nil
		for change, p := range c.timings {
			if !c.isTimed(change) {
				continue
			}
			if p.arrived.IsZero() {
				return fmt.Errorf("change %d has not arrived", change)
			}
			timed = append(timed, p)
		}
		return nil
	})
	return timed, err
}

func durations(timings []changeTiming, of func(changeTiming) time.Duration) []time.Duration {
	all := make([]time.Duration, len(timings))
	for i, p := range timings {
		all[i] = of(p)
	}
	return all
}

// recordWriteRate records whether the API server kept up with the churn. If it did not, the delays mean little.
func (r *scenarioRun) recordWriteRate(c *churn) {
	r.record("  the API server's rate of changes", quantity{float64(len(c.timings)) / c.took.Seconds(), "/s"})
	r.record("  its own time for one, p99", milliseconds(percentile(durations(c.timings, changeTiming.writeLatency), 99)))
}
