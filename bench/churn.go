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
	// Only some Pods are timed, so that looking for their findings costs little.
	timedOneIn = 4
	// The labels that carry a change's number.
	timedLabel, untimedLabel = "bench-timed", "bench-untimed"
)

// churn changes Pods at a steady rate. Each change is numbered, and gives its Pod a
// new image, so that no earlier verdict on images applies.
type churn struct {
	pods []*pod
	// gap is the time between changes.
	gap time.Duration
	// first is the number of the first change. No two churns share a number.
	first int
	// took is how long the API server needed for all changes.
	took time.Duration

	mu       sync.Mutex
	passages []passage
}

// passage is the way of one change.
type passage struct{ sent, stored, arrived time.Time }

// delay counts from the API server's answer, which a change may outrun.
func (p passage) delay() time.Duration { return max(p.arrived.Sub(p.stored), 0) }

func (p passage) storing() time.Duration { return p.stored.Sub(p.sent) }

// newChurn writes each of its Pods once.
func (s *site) newChurn(ctx context.Context) (*churn, error) { return s.newChurnAt(ctx, s.rate) }

// newChurnAt is newChurn with another rate than --rate.
func (s *site) newChurnAt(ctx context.Context, rate int) (*churn, error) {
	pods, err := s.somePods(ctx, churnedPods)
	if err != nil {
		return nil, err
	}
	for _, pod := range pods {
		// This ends the tracking of field managers, without which two cores cannot take 200 updates a second.
		pod.ManagedFields = []metav1.ManagedFieldsEntry{{}}
		if err := pod.update(ctx); err != nil {
			return nil, err
		}
	}
	c := &churn{pods: pods, gap: time.Second / time.Duration(rate), first: s.changes, passages: make([]passage, int(s.window.Seconds())*rate)}
	s.changes += len(c.passages)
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
			for change := i; change < len(c.passages); change += len(c.pods) {
				loop.Sleep(ctx, time.Until(began.Add(time.Duration(change)*c.gap)))
				number := strconv.Itoa(c.first + change)
				metav1.SetMetaDataLabel(&pod.ObjectMeta, label, number)
				pod.Spec.Containers[0].Image = "registry.example.com/bench:v" + number
				c.passages[change].sent = time.Now()
				if err := pod.update(ctx); err != nil {
					return err
				}
				c.passages[change].stored = time.Now()
			}
			return nil
		})
	}
	err := group.Wait()
	c.took = time.Since(began)
	return err
}

// see notes the arrival of a change, and of the earlier ones to its Pod that it has overtaken.
func (c *churn) see(number int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for change := number - c.first; change >= 0 && change < len(c.passages) && c.passages[change].arrived.IsZero(); change -= len(c.pods) {
		c.passages[change].arrived = time.Now()
	}
}

// awaitTimed is for after run. It returns the timed changes, once all have arrived.
func (c *churn) awaitTimed(ctx context.Context, processes []*testbed.Process) (timed []passage, err error) {
	err = await(ctx, pollGap, processes, func() error {
		c.mu.Lock()
		defer c.mu.Unlock()
		timed = nil
		for change, p := range c.passages {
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

func durations(passages []passage, of func(passage) time.Duration) []time.Duration {
	all := make([]time.Duration, len(passages))
	for i, p := range passages {
		all[i] = of(p)
	}
	return all
}

// recordPace shows whether the API server has kept up, without which the delays mean little.
func (t *trial) recordPace(c *churn) {
	t.record("  the API server's rate of changes", quantity{float64(len(c.passages)) / c.took.Seconds(), "/s"})
	t.record("  its own time for one, p99", milliseconds(percentile(durations(c.passages, passage.storing), 99)))
}
