package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

const (
	// soakRound is the length of one churn, after which an Ingress and a constraint are replaced.
	soakRound = 5 * time.Second
	// soakQuarters divides the window. The first quarter fills the caches and the journal, so the last is compared with the second.
	soakQuarters = 4
)

// footprint is what a pool holds: the sum over its processes, and what is in Redis.
type footprint struct {
	goroutines, redisKeys float64
	heapBytes, redisBytes int64
}

func (p *pool) footprint(ctx context.Context) (f footprint, err error) {
	members := append(slices.Clone(p.workers), p.leader)
	for _, m := range members {
		live, heapErr := m.url.LiveHeap()
		f.heapBytes += int64(live)
		err = errors.Join(err, heapErr)
	}
	var errs [3]error
	f.goroutines, errs[0] = total("go_goroutines", members...)
	f.redisKeys, errs[1] = p.redis.Do(ctx, "DBSIZE").Float64()
	f.redisBytes, errs[2] = p.redis.UsedMemory(ctx)
	return f, errors.Join(err, errors.Join(errs[:]...))
}

// soak changes Pods at --rate for --window. Meanwhile objects and constraints come and go under names that never recur,
// since anything that is kept by name would then grow.
func soak(ctx context.Context, r *scenarioRun) error {
	constraintOf := func(round int) string {
		return testConstraint(showsLabel, fmt.Sprint("bench-soak-", round), onIngresses, "bench")
	}
	steady := testConstraint(showsLabel, untimedLabel, onPods, untimedLabel)
	p, err := r.startSteady(ctx, steady, constraintOf(0))
	if err != nil {
		return err
	}
	c, err := p.env.newChurnFor(ctx, r.rate, min(soakRound, r.window/soakQuarters))
	if err != nil {
		return err
	}
	var quarters [soakQuarters][]footprint
	round := 0
	for quarter := range quarters {
		for began := time.Now(); time.Since(began) < r.window/soakQuarters; {
			round++
			if _, err := r.writeTestConstraints(steady, constraintOf(round)); err != nil {
				return err
			}
			sample, err := p.soakOnce(ctx, c, round)
			if err != nil {
				return err
			}
			quarters[quarter] = append(quarters[quarter], sample)
		}
	}
	r.record("changes to Pods", count(round*len(c.timings)))
	r.record("Ingresses and constraints that were replaced, each", count(round))
	r.recordGrowth("live heap of all processes", quarters, func(f footprint) quantity { return mebibytes(f.heapBytes) })
	r.recordGrowth("goroutines", quarters, func(f footprint) quantity { return count(f.goroutines) })
	r.recordGrowth("keys in Redis", quarters, func(f footprint) quantity { return count(f.redisKeys) })
	r.recordGrowth("memory in use in Redis", quarters, func(f footprint) quantity { return mebibytes(f.redisBytes) })
	// The last constraint may not have been loaded yet.
	loop.Sleep(ctx, settleTime)
	return p.agreesWithFreshAudit(ctx)
}

// soakOnce runs the churn while an Ingress exists, and samples the pool once it is complete.
func (p *pool) soakOnce(ctx context.Context, c *churn, round int) (footprint, error) {
	ingress := fmt.Sprintf(`{apiVersion: networking.k8s.io/v1, kind: Ingress,
		metadata: {namespace: default, name: soak-%d, labels: {bench: soak-%[1]d}},
		spec: {rules: [{host: soak-%[1]d.example.com}]}}`, round)
	if err := p.env.apply(ctx, ingress); err != nil {
		return footprint{}, err
	}
	c.first = round * len(c.timings)
	if err := errors.Join(c.run(ctx), p.env.delete(ctx, ingress), p.awaitComplete(ctx)); err != nil {
		return footprint{}, err
	}
	return p.footprint(ctx)
}

func (r *scenarioRun) recordGrowth(measure string, quarters [soakQuarters][]footprint, of func(footprint) quantity) {
	var medians [soakQuarters]quantity
	for i, samples := range quarters {
		slices.SortFunc(samples, func(a, b footprint) int { return cmp.Compare(of(a).value, of(b).value) })
		medians[i] = of(samples[len(samples)/2])
		r.record(fmt.Sprintf("%s, median of quarter %d", measure, i+1), medians[i])
	}
	r.recordAgainst("  the last against the second", ratio(medians[soakQuarters-1].value, medians[1].value), atMost(1.1))
}
