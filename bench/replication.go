package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/test/testbed"
)

// replicated is a kind that is fed to OPA.
type replicated struct {
	kind schema.GroupVersionKind
	flag string
	// each is a Rego reference that iterates over the kind's objects.
	each string
}

func replicatedKinds() []replicated {
	kind := schema.FromAPIVersionAndKind
	return []replicated{
		{kind("v1", "Pod"), "--replicate=v1/pods", "data.kubernetes.pods[_][_]"},
		{kind("v1", "ConfigMap"), "--replicate=v1/configmaps", "data.kubernetes.configmaps[_][_]"},
		{kind("v1", "Service"), "--replicate=v1/services", "data.kubernetes.services[_][_]"},
		{kind("apps/v1", "Deployment"), "--replicate=apps/v1/deployments", "data.kubernetes.deployments[_][_]"},
		{kind("v1", "Namespace"), "--replicate-cluster=v1/namespaces", "data.kubernetes.namespaces[_]"},
	}
}

// versions holds the sorted resourceVersions of each kind's objects.
type versions map[replicated][]string

func (e *environment) versions(ctx context.Context) (versions, error) {
	all := versions{}
	for _, r := range replicatedKinds() {
		resource, err := e.resource(ctx, r.kind, "")
		if err != nil {
			return nil, err
		}
		list, err := resource.List(ctx, metav1.ListOptions{})
		if err != nil {
			return nil, err
		}
		for _, item := range list.Items {
			all[r] = append(all[r], item.GetResourceVersion())
		}
		slices.Sort(all[r])
	}
	return all, nil
}

// awaitIn returns once an OPA holds exactly these versions.
func (v versions) awaitIn(ctx context.Context, opa *testbed.OPA, sidecar *testbed.Process) error {
	return await(ctx, pollInterval, []*testbed.Process{opa.Process, sidecar}, func() error {
		for r, want := range v {
			var got []string
			if err := opa.Query(fmt.Sprintf("sort([v | v := %s.metadata.resourceVersion])", r.each), &got); err != nil {
				return err
			}
			if !slices.Equal(want, got) {
				return fmt.Errorf("the %d objects at %s are not the cluster's %d", len(got), r.each, len(want))
			}
		}
		return nil
	})
}

func (e *environment) startSidecar(program, kubeconfig string, opaURLs ...string) (*testbed.Process, error) {
	args := []string{"--kubeconfig=" + kubeconfig, "--enable-policies=false", "--enable-data=false"}
	for _, r := range replicatedKinds() {
		args = append(args, r.flag)
	}
	for _, url := range opaURLs {
		args = append(args, "--opa-url="+url)
	}
	return e.sandbox.Start("sidecar", program, args...)
}

func replicate(ctx context.Context, r *scenarioRun) error {
	sidecars := map[string]string{"Shardkeeper": r.shardkeeper}
	if r.kubeMgmt != "" {
		sidecars["kube-mgmt"] = r.kubeMgmt
	}
	env, err := r.startEnvironment(ctx, r.small)
	if err != nil {
		return err
	}
	for _, opas := range []int{1, 10} {
		if err := env.countReplicatedBytes(ctx, opas); err != nil {
			return err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(sidecars)) {
		if err := env.feedOPA(ctx, name, sidecars[name]); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

// feedOPA measures a first load, and then the time from a change to OPA's answer to it.
func (e *environment) feedOPA(ctx context.Context, name, program string) error {
	c, churnErr := e.newChurn(ctx)
	want, versionsErr := e.versions(ctx)
	opa, opaErr := e.sandbox.StartOPA(ctx, "")
	if err := errors.Join(versionsErr, churnErr, opaErr); err != nil {
		return err
	}
	defer opa.Kill()
	numbers := regexp.MustCompile(`"` + timedLabel + `":"(\d+)"`)
	proxy := opa.Proxy(func(w http.ResponseWriter, r *http.Request, opa http.Handler) {
		var body bytes.Buffer
		r.Body = io.NopCloser(io.TeeReader(r.Body, &body))
		opa.ServeHTTP(w, r)
		for _, found := range numbers.FindAllSubmatch(body.Bytes(), -1) {
			number, _ := strconv.Atoi(string(found[1]))
			c.markArrived(number)
		}
	})
	defer proxy.Close()

	began := time.Now()
	sidecar, err := e.startSidecar(program, e.kubeconfig(), proxy.URL+"/v1")
	if err != nil {
		return err
	}
	defer sidecar.Kill()
	if err := want.awaitIn(ctx, opa, sidecar); err != nil {
		return err
	}
	used, err := sidecar.Usage()
	if err != nil {
		return err
	}
	e.record(name+", first load", cpuSeconds(used.CPU))
	e.record("  time", seconds(time.Since(began)))
	e.record("  peak RSS", mebibytes(used.PeakBytes))

	if err := c.run(ctx); err != nil {
		return err
	}
	timings, err := c.awaitTimed(ctx, []*testbed.Process{sidecar})
	if err != nil {
		return err
	}
	e.record("  change to OPA, median", milliseconds(percentile(durations(timings, changeTiming.delay), 50)))
	e.record("  change to OPA, p99", milliseconds(percentile(durations(timings, changeTiming.delay), 99)))
	e.recordWriteRate(c)
	if want, err = e.versions(ctx); err != nil {
		return err
	}
	return want.awaitIn(ctx, opa, sidecar)
}

func (e *environment) countReplicatedBytes(ctx context.Context, n int) error {
	want, err := e.versions(ctx)
	if err != nil {
		return err
	}
	relay, err := e.kube.StartRelay(testbed.Auditor)
	if err != nil {
		return err
	}
	defer relay.Close()
	opas := make([]*testbed.OPA, n)
	urls := make([]string, n)
	for i := range opas {
		if opas[i], err = e.sandbox.StartOPA(ctx, ""); err != nil {
			return err
		}
		defer opas[i].Kill()
		urls[i] = opas[i].URL()
	}
	sidecar, err := e.startSidecar(e.shardkeeper, relay.Kubeconfig, urls...)
	if err != nil {
		return err
	}
	defer sidecar.Kill()
	for _, opa := range opas {
		if err := want.awaitIn(ctx, opa, sidecar); err != nil {
			return err
		}
	}
	e.record(fmt.Sprintf("bytes from the API server; OPAs: %d", n), mebibytes(relay.Received()))
	return nil
}
