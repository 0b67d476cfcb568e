package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"
)

func auditFiles(ctx context.Context, r *scenarioRun) error {
	objects, err := r.small.objects()
	if err != nil {
		return err
	}
	path, err := r.sandbox.Write("cluster.jsonl", joinLines(objects))
	if err != nil {
		return err
	}
	got, quick, err := r.audit(ctx, r.policies, "-f", path)
	if err != nil {
		return err
	}
	want, plain, err := r.audit(ctx, r.policies, "-f", path, noShortcuts)
	if err != nil {
		return err
	}
	r.record("audit", cpuSeconds(quick))
	r.record("audit "+noShortcuts, cpuSeconds(plain))
	r.recordAgainst(noShortcuts+" takes", ratio(plain, quick), atLeast(6))
	return agree(want, got)
}

// firstAudit is the CPU, memory and time that a pool needs for its first complete audit.
type firstAudit struct {
	cost
	took time.Duration
}

// runFirstAudit starts a pool, checks its findings and stops it.
func (e *environment) runFirstAudit(ctx context.Context, spec poolSpec) (firstAudit, error) {
	want, err := e.expected(ctx)
	if err != nil {
		return firstAudit{}, err
	}
	p, err := e.start(ctx, spec)
	if err != nil {
		return firstAudit{}, err
	}
	defer p.stop()
	used, err := p.cost()
	if err := errors.Join(err, p.agreesWith(want)); err != nil {
		return firstAudit{}, fmt.Errorf("%s: %w", spec, err)
	}
	return firstAudit{used, p.took}, nil
}

func auditCold(ctx context.Context, r *scenarioRun) error {
	env, err := r.startEnvironment(ctx, r.small)
	if err != nil {
		return err
	}
	var bars []bar
	for _, spec := range []poolSpec{{}, {embedded: true}, {workerCount: 1}, {workerCount: 3}} {
		audit, err := env.runFirstAudit(ctx, spec)
		if err != nil {
			return err
		}
		bars = append(bars, bar{spec.String(), audit.cpu})
		r.record(spec.String(), cpuSeconds(audit.cpu))
		r.record("  time until complete", seconds(audit.took))
		if spec.workerCount == 0 {
			r.recordAgainst("  peak RSS", mebibytes(audit.busiest.PeakBytes), atMost(160))
		} else {
			r.record("  peak RSS of the largest worker", mebibytes(audit.busiest.PeakBytes))
		}
		if spec.binary = r.baseline; spec.binary != "" && spec.workerCount != 1 {
			earlier, err := env.runFirstAudit(ctx, spec)
			if err != nil {
				return fmt.Errorf("--baseline: %w", err)
			}
			r.recordAgainst("  CPU against that of --baseline", ratio(audit.cpu, earlier.cpu), atMost(0.6))
		}
	}

	r.record("objects", count(len(env.objects)))
	r.record("findings, the same for all", count(env.cluster.expected.total()))
	if r.baseline != "" && r.gatekeeper == "" && r.chart == "" {
		return nil
	}
	runSlow := env.auditWithoutShortcuts
	var speedupTarget *target
	if r.gatekeeper != "" {
		runSlow = env.auditWithGatekeeper
		speedupTarget = atLeast(100)
	}
	slow, err := runSlow(ctx)
	if err != nil {
		return err
	}
	for _, ours := range bars {
		r.recordAgainst("  its CPU against "+ours.label, ratio(slow.cpu, ours.cpu), speedupTarget)
	}
	if r.chart == "" {
		return nil
	}
	return writeChart(r.chart, fmt.Sprintf("CPU for a first audit of %d objects", len(env.objects)), append([]bar{slow}, bars...))
}

func (e *environment) auditWithoutShortcuts(ctx context.Context) (bar, error) {
	const label = "run " + noShortcuts
	audit, err := e.runFirstAudit(ctx, poolSpec{flags: []string{noShortcuts}})
	e.record(label, cpuSeconds(audit.cpu))
	return bar{label, audit.cpu}, err
}

func measureGrowth(ctx context.Context, r *scenarioRun) error {
	var audits [2]firstAudit
	var sizes [2]int
	for i, c := range []*cluster{r.small, r.large} {
		env, err := r.startEnvironment(ctx, c)
		if err != nil {
			return err
		}
		if audits[i], err = env.runFirstAudit(ctx, poolSpec{}); err != nil {
			return err
		}
		env.kube.Server.Kill()
		sizes[i] = len(env.objects)
		r.record(fmt.Sprintf("run with Redis, %d objects", sizes[i]), cpuSeconds(audits[i].cpu))
		r.record("  time until complete", seconds(audits[i].took))
		r.record("  peak RSS", mebibytes(audits[i].busiest.PeakBytes))
		r.record("  peak RSS of Redis", mebibytes(audits[i].redisPeak))
		r.record("  findings", count(c.expected.total()))
	}
	r.recordAgainst("growth in CPU", ratio(audits[1].cpu, audits[0].cpu), atMost(1.2*math.Round(ratio(sizes[1], sizes[0]).value)))
	return nil
}
