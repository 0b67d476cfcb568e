package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"
)

func auditFiles(ctx context.Context, t *trial) error {
	objects, err := t.small.objects()
	if err != nil {
		return err
	}
	path, err := t.bed.Write("cluster.jsonl", joinLines(objects))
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

// auditFirst starts a pool, checks its findings and stops it.
func (s *site) auditFirst(ctx context.Context, l layout) (firstAudit, error) {
	want, err := s.expected(ctx)
	if err != nil {
		return firstAudit{}, err
	}
	p, err := s.start(ctx, l)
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

func auditCold(ctx context.Context, t *trial) error {
	s, err := t.open(ctx, t.small)
	if err != nil {
		return err
	}
	var bars []bar
	for _, l := range []layout{{}, {embedded: true}, {size: 1}, {size: 3}} {
		audit, err := s.auditFirst(ctx, l)
		if err != nil {
			return err
		}
		bars = append(bars, bar{l.String(), audit.cpu})
		t.record(l.String(), cpuSeconds(audit.cpu))
		t.record("  time until complete", seconds(audit.took))
		if l.size == 0 {
			t.recordAgainst("  peak RSS", mebibytes(audit.busiest.PeakBytes), atMost(175))
		} else {
			t.record("  peak RSS of the largest worker", mebibytes(audit.busiest.PeakBytes))
		}
	}

	rival, lead := s.auditWithoutShortcuts, (*target)(nil)
	if t.gatekeeper != "" {
		rival, lead = s.auditWithGatekeeper, atLeast(50)
	}
	baseline, err := rival(ctx)
	if err != nil {
		return err
	}
	for _, ours := range bars {
		t.recordAgainst("  its CPU against "+ours.label, ratio(baseline.cpu, ours.cpu), lead)
	}
	t.record("objects", count(len(s.objects)))
	t.record("findings, the same for all", count(s.cluster.expected.total()))
	if t.chart == "" {
		return nil
	}
	return writeChart(t.chart, fmt.Sprintf("CPU for a first audit of %d objects", len(s.objects)), append([]bar{baseline}, bars...))
}

func (s *site) auditWithoutShortcuts(ctx context.Context) (bar, error) {
	const label = "run " + noShortcuts
	audit, err := s.auditFirst(ctx, layout{flags: []string{noShortcuts}})
	s.record(label, cpuSeconds(audit.cpu))
	return bar{label, audit.cpu}, err
}

func grow(ctx context.Context, t *trial) error {
	var audits [2]firstAudit
	var sizes [2]int
	for i, c := range []*cluster{t.small, t.large} {
		s, err := t.open(ctx, c)
		if err != nil {
			return err
		}
		if audits[i], err = s.auditFirst(ctx, layout{}); err != nil {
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
