package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/shardkeeper/shardkeeper/test/testbed"
)

const (
	opaPods, opaNamespaces, opaRate = 10000, 100, 50
	opaPolicies, rulesPerPolicy     = 40, 20
	// decisionInterval is the time between decisions, and so the precision of the lag.
	decisionInterval = 100 * time.Millisecond
)

// The modes in which the OPA gets its data.
const (
	bySnapshots = "snapshots (the default)"
	byDeltas    = "deltas: true"
	byPush      = "push"
)

func churnOPAs(ctx context.Context, r *scenarioRun) error {
	env, err := r.startEnvironment(ctx, newCluster(func() ([]json.RawMessage, error) { return onlyPods(opaPods, opaNamespaces, r.seed) }))
	if err != nil {
		return err
	}
	for i := range opaPolicies {
		text := "package guard\n"
		for rule := range rulesPerPolicy {
			text += fmt.Sprintf("deny contains %d if not input.exempt\n", i*rulesPerPolicy+rule)
		}
		if err := env.applyPolicy(ctx, fmt.Sprint("guard-", i), text); err != nil {
			return err
		}
	}
	for _, mode := range []string{bySnapshots, byDeltas, byPush} {
		if err := env.churnOPA(ctx, mode); err != nil {
			return fmt.Errorf("%s: %w", mode, err)
		}
	}
	return nil
}

func (e *environment) applyPolicy(ctx context.Context, name, text string) error {
	return e.apply(ctx, fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, data: {main.rego: %q},
		metadata: {namespace: default, name: %s, labels: {openpolicyagent.org/policy: rego}}}`, text, name))
}

// startFeeding starts shardkeeper run and an OPA, and waits until the OPA is ready.
func (e *environment) startFeeding(ctx context.Context, mode string) (p *pool, opa *testbed.OPA, err error) {
	port, err := e.sandbox.Port()
	if err != nil {
		return nil, nil, err
	}
	flags := []string{"--audit=false", "--replicate=v1/pods", "--namespaces=default", "--listen", testbed.Loopback(port)}
	config := fmt.Sprintf(`{services: {pool: {url: "http://%s"}}, bundles: {kubernetes: {service: pool,
  polling: {long_polling_timeout_seconds: 30, min_delay_seconds: 1, max_delay_seconds: 1}}}}`, testbed.Loopback(port))
	marker := "data.shardkeeper._bundles.kubernetes.ready"
	if mode == byPush {
		config = ""
		marker = "data.shardkeeper._push.ready"
	}
	if opa, err = e.sandbox.StartOPA(ctx, config); err != nil {
		return nil, nil, err
	}
	switch mode {
	case byPush:
		flags = append(flags, "--opa-url="+opa.URL())
	case byDeltas:
		file, err := e.sandbox.Write("deltas.yaml", []byte("bundles: [{name: kubernetes, deltas: true}]"))
		if err != nil {
			return nil, nil, err
		}
		flags = append(flags, "--replication-config="+file)
	}
	if p, err = e.start(ctx, poolSpec{embedded: true, policies: []string{}, flags: flags}); err != nil {
		return nil, nil, err
	}
	return p, opa, await(ctx, pollInterval, []*testbed.Process{p.leader.Process, opa.Process}, func() error {
		var ready bool
		if err := opa.Query(marker, &ready); err != nil || ready {
			return err
		}
		return errors.New("the OPA is not ready")
	})
}

// timedChanges is the query for the number of the latest change to each timed Pod.
func (c *churn) timedChanges() string {
	var keys []string
	for i, pod := range c.pods {
		if c.isTimed(i) {
			keys = append(keys, fmt.Sprintf("[%q, %q]", pod.Namespace, pod.Name))
		}
	}
	return fmt.Sprintf("[to_number(n) | key := [%s][_]; n := data.kubernetes.pods[key[0]][key[1]].metadata.labels[%q]]",
		strings.Join(keys, ", "), timedLabel)
}

func (e *environment) churnOPA(ctx context.Context, mode string) error {
	c, err := e.newChurnFor(ctx, opaRate, e.window)
	if err != nil {
		return err
	}
	p, opa, err := e.startFeeding(ctx, mode)
	if err != nil {
		return err
	}
	defer opa.Kill()
	defer p.stop()

	var decisions, wrong int
	var probeErr error
	query := c.timedChanges()
	stop := repeat(ctx, decisionInterval, func() {
		var numbers, denied []int
		err := opa.Query(query, &numbers)
		if mode != byDeltas {
			probeErr = cmp.Or(probeErr, err)
		}
		for _, number := range numbers {
			c.markArrived(number)
		}
		decisions++
		if opa.Do(http.MethodPost, "/data/guard/deny", "", &denied) != nil || len(denied) != opaPolicies*rulesPerPolicy {
			wrong++
		}
	})
	processes := []*testbed.Process{p.leader.Process, opa.Process}
	before, beforeErr := usages(processes)
	runErr := c.run(ctx)
	after, afterErr := usages(processes)
	var timings []changeTiming
	if err = errors.Join(beforeErr, runErr, afterErr); err == nil {
		timings, err = c.awaitTimed(ctx, processes)
	}
	stop()
	if err := errors.Join(err, probeErr); err != nil {
		return err
	}
	if wrong > 0 && mode != byDeltas {
		return fmt.Errorf("%d of %d decisions were undefined or lacked rules", wrong, decisions)
	}
	lags := durations(timings, changeTiming.delay)
	e.record(mode+": change to OPA, median", seconds(percentile(lags, 50)))
	e.record("  longest", seconds(slices.Max(lags)))
	for i, name := range []string{"Shardkeeper", "OPA"} {
		e.record("  CPU of "+name, quantity{(after[i].CPU - before[i].CPU).Seconds() / c.took.Seconds(), "cores"})
		e.record("  its peak RSS", mebibytes(after[i].PeakBytes))
	}
	e.record(fmt.Sprintf("  decisions that were undefined or lacked rules, of %d", decisions), count(wrong))
	e.recordWriteRate(c)
	return nil
}

func usages(processes []*testbed.Process) (all []testbed.Usage, err error) {
	for _, process := range processes {
		used, err := process.Usage()
		if err != nil {
			return nil, err
		}
		all = append(all, used)
	}
	return all, nil
}
