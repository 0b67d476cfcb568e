package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"
)

func auditFiles(ctx context.Context, t *scenarioRun) error {
	objects, err := t.small.objects()
	if err != nil {
		return err
	}
	path, err := t.sandbox.Write("cluster.jsonl", joinLines(objects))
	if err != nil {
		return err
	}
	got, quick, err := t.audit(ctx, t.policies, "-f", path)
	if err != nil {
		return err
	}
	want, plain, err := t.audit(ctx, t.policies, "-f", path, noShortcuts)
	if err != nil {
		return err
	}
	t.record("audit", cpuSeconds(quick))
	t.record("audit "+noShortcuts, cpuSeconds(plain))
	t.recordAgainst(noShortcuts+" takes", ratio(plain, quick), atLeast(6))
	return agree(want, got)
}

// firstAudit is the price of a pool's start.
type firstAudit struct {
	cost
	took time.Duration
}

// runFirstAudit starts a pool, checks its findings and stops it.
func (e *environment) runFirstAudit(ctx context.Context, l poolSpec) (firstAudit, error) {
	want, err := e.expected(ctx)
	if err != nil {
		return firstAudit{}, err
	}
	p, err := e.start(ctx, l)
	if err != nil {
		return firstAudit{}, err
	}
	defer p.stop()
	used, err := p.cost()
	if err := errors.Join(err, p.agreesWith(want)); err != nil {
		return firstAudit{}, fmt.Errorf("%s: %w", l, err)
	}
	return firstAudit{used, p.took}, nil
}

func auditCold(ctx context.Context, t *scenarioRun) error {
	s, err := t.startEnvironment(ctx, t.small)
	if err != nil {
		return err
	}
	var bars []bar
	for _, l := range []poolSpec{{}, {embedded: true}, {workerCount: 1}, {workerCount: 3}} {
		audit, err := s.runFirstAudit(ctx, l)
		if err != nil {
			return err
		}
		bars = append(bars, bar{l.String(), audit.cpu})
		t.record(l.String(), cpuSeconds(audit.cpu))
		t.record("  time until complete", seconds(audit.took))
		if l.workerCount == 0 {
			t.recordAgainst("  peak RSS", mebibytes(audit.busiest.PeakBytes), atMost(175))
		} else {
			t.record("  peak RSS of the largest worker", mebibytes(audit.busiest.PeakBytes))
		}
	}

	runBaseline, speedupTarget := s.auditWithoutShortcuts, (*target)(nil)
	if t.gatekeeper != "" {
		runBaseline, speedupTarget = s.auditWithGatekeeper, atLeast(50)
	}
	baseline, err := runBaseline(ctx)
	if err != nil {
		return err
	}
	for _, ours := range bars {
		t.recordAgainst("  its CPU against "+ours.label, ratio(baseline.cpu, ours.cpu), speedupTarget)
	}
	t.record("objects", count(len(s.objects)))
	t.record("findings, the same for all", count(s.cluster.expected.total()))
	if t.chart == "" {
		return nil
	}
	return writeChart(t.chart, fmt.Sprintf("CPU for a first audit of %d objects", len(s.objects)), append([]bar{baseline}, bars...))
}

func (e *environment) auditWithoutShortcuts(ctx context.Context) (bar, error) {
	const label = "run " + noShortcuts
	audit, err := e.runFirstAudit(ctx, poolSpec{flags: []string{noShortcuts}})
	e.record(label, cpuSeconds(audit.cpu))
	return bar{label, audit.cpu}, err
}

func measureGrowth(ctx context.Context, t *scenarioRun) error {
	var audits [2]firstAudit
	var sizes [2]int
	for i, c := range []*cluster{t.small, t.large} {
		s, err := t.startEnvironment(ctx, c)
		if err != nil {
			return err
		}
		if audits[i], err = s.runFirstAudit(ctx, poolSpec{}); err != nil {
			return err
		}
		s.kube.Server.Kill()
		sizes[i] = len(s.objects)
		t.record(fmt.Sprintf("run with Redis, %d objects", sizes[i]), cpuSeconds(audits[i].cpu))
		t.record("  time until complete", seconds(audits[i].took))
		t.record("  peak RSS", mebibytes(audits[i].busiest.PeakBytes))
		t.record("  peak RSS of Redis", mebibytes(audits[i].redisPeak))
		t.record("  findings", count(c.expected.total()))
	}
	t.recordAgainst("growth in CPU", ratio(audits[1].cpu, audits[0].cpu), atMost(1.2*math.Round(ratio(sizes[1], sizes[0]).value)))
	return nil
}
