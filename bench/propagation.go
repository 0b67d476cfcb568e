package main

import (
	"context"
	"fmt"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/api"
)

const propagationRounds = 20

// propagationStep is a change to the cluster, and the number of findings that a test constraint must then have.
type propagationStep struct {
	name       string
	change     func(context.Context, ...string) error
	document   string
	constraint string
	findings   int
}

func timePropagation(ctx context.Context, r *scenarioRun) error {
	const labelled, twins = "bench-labelled", "bench-twins"
	p, err := r.startSteady(ctx,
		testConstraint(showsLabel, labelled, onIngresses+", namespaceSelector: {matchLabels: {bench: audited}}", "bench"),
		testConstraint(sharesLabel, twins, onIngresses, "bench"))
	if err != nil {
		return err
	}
	ingress := func(namespace string) string {
		return fmt.Sprintf(`{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {namespace: %s, name: timed, labels: {bench: same}},
			spec: {rules: [{host: %[1]s.example.com}]}}`, namespace)
	}
	env := p.env
	audited := namespaceDocument("bench-here", "bench: audited")
	exempt := namespaceDocument("bench-here", "")
	if err := env.apply(ctx, audited, namespaceDocument("bench-there", "")); err != nil {
		return err
	}
	const own, relabel, clash = "an object comes or goes", "its Namespace is relabelled", "a clashing object comes or goes"
	longest := map[string]time.Duration{}
	for range propagationRounds {
		for _, step := range []propagationStep{
			{own, env.apply, ingress("bench-here"), labelled, 1},
			{relabel, env.apply, exempt, labelled, 0},
			{relabel, env.apply, audited, labelled, 1},
			{clash, env.apply, ingress("bench-there"), twins, 2},
			{clash, env.delete, ingress("bench-there"), twins, 0},
			{own, env.delete, ingress("bench-here"), labelled, 0},
		} {
			took, err := p.timeStep(ctx, step)
			if err != nil {
				return err
			}
			longest[step.name] = max(longest[step.name], took)
		}
	}
	for _, name := range []string{own, relabel, clash} {
		r.record(fmt.Sprintf("%s, longest of %d", name, 2*propagationRounds), milliseconds(longest[name]))
	}
	return p.agreesWithFreshAudit(ctx)
}

func (p *pool) timeStep(ctx context.Context, step propagationStep) (time.Duration, error) {
	if err := p.awaitComplete(ctx); err != nil {
		return 0, err
	}
	began := time.Now()
	if err := step.change(ctx, step.document); err != nil {
		return 0, err
	}
	err := await(ctx, findingPollInterval, p.processes, func() error {
		page, err := p.leader.url.Page(api.Filter{Constraints: []string{step.constraint}}, api.MaxLimit)
		if err == nil && len(page.Items) != step.findings {
			err = fmt.Errorf("when %s, %s has %d findings and not %d", step.name, step.constraint, len(page.Items), step.findings)
		}
		return err
	})
	return time.Since(began), err
}
