package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

const statusUpdates = 1000

func measureIdle(ctx context.Context, r *scenarioRun) error {
	p, err := r.startSteady(ctx)
	if err != nil {
		return err
	}
	done, err := p.workDuring(func() error {
		loop.Sleep(ctx, r.window)
		return ctx.Err()
	})
	if err != nil {
		return err
	}
	r.recordAgainst(fmt.Sprintf("share of a core, for Redis, %s", p), percent(done.cpu, r.window), atMost(1))
	r.record("  the coordinator's", percent(done.leaderCPU, r.window))
	r.record("  each worker's", percent(done.workerCPU/steadySize, r.window))
	r.recordAgainst("LISTs", count(done.lists), atMost(0))
	r.recordAgainst("evaluations", count(done.evaluations), atMost(0))
	return p.agreesWithFreshAudit(ctx)
}

func updateStatuses(ctx context.Context, r *scenarioRun) error {
	p, err := r.startSteady(ctx)
	if err != nil {
		return err
	}
	pods, err := p.env.somePods(ctx, statusUpdates)
	if err != nil {
		return err
	}
	done, err := p.workDuring(func() error {
		for _, pod := range pods {
			pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionFalse, Reason: "Bench"}}
			if err := pod.updateStatus(ctx); err != nil {
				return err
			}
		}
		// These updates change no finding, so there is no condition to wait for.
		loop.Sleep(ctx, settleTime)
		return p.awaitComplete(ctx)
	})
	if err != nil {
		return err
	}
	r.record("updates", count(len(pods)))
	r.recordAgainst("evaluations", count(done.evaluations), atMost(0))
	r.recordAgainst("objects written to the ledger", count(done.writes), atMost(0))
	r.record("CPU for each update", milliseconds(done.cpu/time.Duration(len(pods))))
	return p.agreesWithFreshAudit(ctx)
}

func editConstraint(ctx context.Context, r *scenarioRun) error {
	const edited, metric = "bench-edited", "shardkeeper_constraint_evaluations_total"
	p, err := r.startSteady(ctx, testConstraint(lacksLabel, edited, onPods, "bench-before"))
	if err != nil {
		return err
	}
	before, err := series(metric, p.workers...)
	if err != nil {
		return err
	}
	done, err := p.workDuring(func() error {
		if _, err := r.writeTestConstraints(testConstraint(lacksLabel, edited, onPods, "bench-after")); err != nil {
			return err
		}
		err := await(ctx, pollInterval, p.processes, func() error {
			page, err := p.leader.url.Page(api.Filter{Constraints: []string{edited}}, 1)
			if err == nil && (len(page.Items) == 0 || !strings.HasSuffix(page.Items[0].Message, "bench-after")) {
				err = errors.New("the edit does not show on any Pod")
			}
			return err
		})
		if err != nil {
			return err
		}
		return p.awaitComplete(ctx)
	})
	if err != nil {
		return err
	}
	after, err := series(metric, p.workers...)
	if err != nil {
		return err
	}
	var own, others float64
	for labels, evaluations := range after {
		// A counter that has fallen was reset.
		if evaluations >= before[labels] {
			evaluations -= before[labels]
		}
		if strings.Contains(labels, edited) {
			own += evaluations
		} else {
			others += evaluations
		}
	}
	r.recordAgainst("evaluations of the edited constraint", count(own), atLeast(1))
	r.recordAgainst("evaluations of the others", count(others), atMost(0))
	r.record("LISTs", count(done.lists))
	r.record("CPU", cpuSeconds(done.cpu))
	return p.agreesWithFreshAudit(ctx)
}
