package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

const (
	slowRequest    = 2 * time.Second
	slowConfigMaps = 2000
	// hotConfigMaps are each rewritten once a second.
	hotConfigMaps = 20
)

func feedSlowOPA(ctx context.Context, r *scenarioRun) error {
	env, err := r.startEnvironment(ctx, newCluster(func() ([]json.RawMessage, error) {
		return configMaps(slowConfigMaps, 1, map[string]string{"openpolicyagent.org/data": "opa"})
	}))
	if err != nil {
		return err
	}
	home := namespaceName(0)
	var rewrites int
	var rewriteErr error
	stop := repeat(ctx, time.Second/hotConfigMaps, func() {
		rewrites++
		rewriteErr = cmp.Or(rewriteErr, env.apply(ctx, fmt.Sprintf(
			`{apiVersion: v1, kind: ConfigMap, metadata: {namespace: %s, name: settings-%d}, data: {value: "%d"}}`,
			home, rewrites%hotConfigMaps, rewrites)))
	})
	err = errors.Join(
		env.feedSlowly(ctx, "replicated", "--replicate=v1/configmaps", fmt.Sprintf("data.kubernetes.configmaps[%q]", home)),
		env.feedSlowly(ctx, "as data", "--namespaces="+home, fmt.Sprintf("data[%q]", home)))
	stop()
	return errors.Join(err, rewriteErr)
}

func (e *environment) feedSlowly(ctx context.Context, mode, flag, document string) error {
	opa, err := e.sandbox.StartOPA(ctx, "")
	if err != nil {
		return err
	}
	proxy := opa.Proxy(func(w http.ResponseWriter, r *http.Request, opa http.Handler) {
		time.Sleep(slowRequest)
		opa.ServeHTTP(w, r)
	})
	defer proxy.Close()
	began := time.Now()
	p, err := e.start(ctx, poolSpec{embedded: true, policies: []string{}, flags: []string{flag, "--opa-url=" + proxy.URL + "/v1"}})
	if err != nil {
		return err
	}
	defer p.stop()
	err = await(ctx, pollInterval, p.processes, func() error {
		var arrived int
		err := opa.Query("count("+document+")", &arrived)
		if err == nil && arrived != slowConfigMaps {
			err = fmt.Errorf("%d ConfigMaps have arrived", arrived)
		}
		return err
	})
	if err != nil {
		return err
	}
	e.record(fmt.Sprintf("%d ConfigMaps, %s: all have arrived after", slowConfigMaps, mode), seconds(time.Since(began)))

	// The lag of the first load takes a few requests to clear.
	loop.Sleep(ctx, 4*slowRequest)
	var worst float64
	for end := time.Now().Add(e.window / 2); time.Now().Before(end) && loop.Sleep(ctx, pollInterval); {
		lag, err := total("shardkeeper_opa_max_lag_seconds", p.leader)
		if err != nil {
			return err
		}
		worst = max(worst, lag)
	}
	e.record("  largest lag after that", quantity{worst, "s"})
	return ctx.Err()
}
