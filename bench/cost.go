package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/shardkeeper/shardkeeper/test/testbed"
)

// cost is what a pool has used since its start.
type cost struct {
	// cpu is the total of all processes. The next three are its parts.
	cpu, leaderCPU, workerCPU, redisCPU time.Duration
	leaderPeak, redisPeak               int64
	// busiest holds the most CPU and the most memory that any worker has used.
	busiest testbed.Usage
}

func (p *pool) cost() (c cost, err error) {
	used := map[*testbed.Process]testbed.Usage{}
	for _, process := range p.processes {
		if used[process], err = process.Usage(); err != nil {
			return c, err
		}
		c.cpu += used[process].CPU
	}
	for _, worker := range p.workers {
		own := used[worker.Process]
		c.workerCPU += own.CPU
		c.busiest = testbed.Usage{CPU: max(c.busiest.CPU, own.CPU), PeakBytes: max(c.busiest.PeakBytes, own.PeakBytes)}
	}
	if p.redis != nil {
		c.redisCPU = used[p.redis.Process].CPU
		c.redisPeak = used[p.redis.Process].PeakBytes
	}
	c.leaderCPU = c.cpu - c.workerCPU - c.redisCPU
	c.leaderPeak = used[p.leader.Process].PeakBytes
	return c, nil
}

func (r *scenarioRun) recordCPU(spec poolSpec, used cost) {
	r.record(spec.String(), cpuSeconds(used.cpu))
	r.record("  the busiest worker", cpuSeconds(used.busiest.CPU))
	r.record("  the coordinator", cpuSeconds(used.leaderCPU))
	r.record("  Redis", cpuSeconds(used.redisCPU))
}

// series sums a metric over members, by labels. It fails if no member has the metric, which would otherwise read as zero.
func series(name string, members ...member) (map[string]float64, error) {
	all := map[string]float64{}
	for _, m := range members {
		values, err := m.url.Series(name)
		if err != nil {
			return nil, err
		}
		for labels, value := range values {
			all[labels] += value
		}
	}
	if len(all) == 0 {
		return nil, fmt.Errorf("there is no metric %s", name)
	}
	return all, nil
}

func total(name string, members ...member) (sum float64, err error) {
	values, err := series(name, members...)
	for _, value := range values {
		sum += value
	}
	return sum, err
}

func (p *pool) moves() (float64, error) { return total("shardkeeper_shard_moves_total", p.leader) }

// work is what a pool has used and done during some period.
type work struct {
	cpu, leaderCPU, workerCPU time.Duration
	evaluations, writes       float64
	lists                     int
}

// workDuring measures the pool while do runs. It leaves out the CPU that its own scrapes of the metrics take.
func (p *pool) workDuring(do func() error) (work, error) {
	counted := func() (w work, err error) {
		var errs [3]error
		w.evaluations, errs[0] = total("shardkeeper_shard_evaluations_total", p.workers...)
		w.writes, errs[1] = total("shardkeeper_shard_writes_total", p.workers...)
		w.lists, errs[2] = p.env.requests("list")
		return w, errors.Join(errs[:]...)
	}
	before, countErr := counted()
	costBefore, costErr := p.cost()
	if err := errors.Join(countErr, costErr); err != nil {
		return work{}, err
	}
	if err := do(); err != nil {
		return work{}, err
	}
	costAfter, costErr := p.cost()
	after, countErr := counted()
	return work{
		cpu: costAfter.cpu - costBefore.cpu, leaderCPU: costAfter.leaderCPU - costBefore.leaderCPU,
		workerCPU:   costAfter.workerCPU - costBefore.workerCPU,
		evaluations: after.evaluations - before.evaluations, writes: after.writes - before.writes, lists: after.lists - before.lists,
	}, errors.Join(countErr, costErr)
}
