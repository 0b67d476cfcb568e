package main

import (
	"context"
	"fmt"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/api"
)

const propagationRounds = 20

// propagationStep is a change, after which a probe has so many findings.
type propagationStep struct {
	name       string
	change     func(context.Context, ...string) error
	document   string
	constraint string
	findings   int
}

func timePropagation(ctx context.Context, t *scenarioRun) error {
	const labelled, twins = "bench-labelled", "bench-twins"
	p, err := t.startSteady(ctx,
		testConstraint(showsLabel, labelled, onIngresses+", namespaceSelector: {matchLabels: {bench: audited}}", "bench"),
		testConstraint(sharesLabel, twins, onIngresses, "bench"))
	if err != nil {
		return err
	}
	ingress := func(namespace string) string {
		return fmt.Sprintf(`{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {namespace: %s, name: timed, labels: {bench: same}},
			spec: {rules: [{host: %[1]s.example.com}]}}`, namespace)
	}
	s := p.env
	audited, exempt := namespaceDocument("bench-here", "bench: audited"), namespaceDocument("bench-here", "")
	if err := s.apply(ctx, audited, namespaceDocument("bench-there", "")); err != nil {
		return err
	}
	const own, relabel, clash = "an object comes or goes", "its Namespace is relabelled", "a clashing object comes or goes"
	longest := map[string]time.Duration{}
	for range propagationRounds {
		for _, r := range []propagationStep{
			{own, s.apply, ingress("bench-here"), labelled, 1},
			{relabel, s.apply, exempt, labelled, 0},
			{relabel, s.apply, audited, labelled, 1},
			{clash, s.apply, ingress("bench-there"), twins, 2},
			{clash, s.delete, ingress("bench-there"), twins, 0},
			{own, s.delete, ingress("bench-here"), labelled, 0},
		} {
			took, err := p.timeStep(ctx, r)
			if err != nil {
				return err
			}
			longest[r.name] = max(longest[r.name], took)
		}
	}
	for _, name := range []string{own, relabel, clash} {
		t.record(fmt.Sprintf("%s, longest of %d", name, 2*propagationRounds), milliseconds(longest[name]))
	}
	return p.agreesWithFreshAudit(ctx)
}

func (p *pool) timeStep(ctx context.Context, r propagationStep) (time.Duration, error) {
	if err := p.awaitComplete(ctx); err != nil {
		return 0, err
	}
	began := time.Now()
	if err := r.change(ctx, r.document); err != nil {
		return 0, err
	}
	err := await(ctx, findingPollInterval, p.processes, func() error {
		page, err := p.leader.url.Page(api.Filter{Constraints: []string{r.constraint}}, api.MaxLimit)
		if err == nil && len(page.Items) != r.findings {
			err = fmt.Errorf("when %s, %s has %d findings and not %d", r.name, r.constraint, len(page.Items), r.findings)
		}
		return err
	})
	return time.Since(began), err
}
