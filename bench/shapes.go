package main

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// onlyPods generates Pods, spread evenly over Namespaces.
func onlyPods(pods, namespaces int, seed uint64) ([]json.RawMessage, error) {
	var objects []runtime.Object
	for i := range namespaces {
		objects = append(objects, namespace(i, nil))
	}
	// Every app has at least one Pod.
	for _, o := range generate(pods, 1, seed) {
		if pod, isPod := o.(*corev1.Pod); isPod && len(objects) < namespaces+pods {
			pod.Namespace = namespaceName(len(objects) % namespaces)
			objects = append(objects, pod)
		}
	}
	return encode(objects)
}

// oneWorkload generates the Pods of one ReplicaSet.
func oneWorkload(pods int, seed uint64) ([]json.RawMessage, error) {
	objects := generate(1, 1, seed)
	template := objects[slices.IndexFunc(objects, func(o runtime.Object) bool { _, isPod := o.(*corev1.Pod); return isPod })].(*corev1.Pod)
	objects = []runtime.Object{namespace(0, nil)}
	for i := range pods {
		// These are suffixes that the API server could have generated.
		suffix := strings.Map(func(digit rune) rune { return rune("bcdfghjklm"[digit-'0']) }, fmt.Sprintf("%05d", i))
		pod := template.DeepCopy()
		pod.Name = "app-0-7d9f8b6c5d-" + suffix
		objects = append(objects, pod)
	}
	return encode(objects)
}

func skewPods(ctx context.Context, r *scenarioRun) error {
	const pods = 20_000
	for _, shape := range []struct {
		name    string
		objects func() ([]json.RawMessage, error)
	}{
		{"one namespace", func() ([]json.RawMessage, error) { return onlyPods(pods, 1, r.seed) }},
		{"one workload", func() ([]json.RawMessage, error) { return oneWorkload(pods, r.seed) }},
	} {
		env, err := r.startEnvironment(ctx, newCluster(shape.objects))
		if err != nil {
			return err
		}
		var audits [2]firstAudit
		for i, size := range []int{1, 4} {
			if audits[i], err = env.runFirstAudit(ctx, poolSpec{workerCount: size}); err != nil {
				return err
			}
			r.record(fmt.Sprintf("%s, the busiest of %d", shape.name, size), cpuSeconds(audits[i].busiest.CPU))
		}
		r.recordAgainst("  4 against 1", ratio(audits[1].busiest.CPU, audits[0].busiest.CPU), atMost(0.35))
		env.kube.Server.Kill()
	}
	return nil
}

func emptyCRD(i int) json.RawMessage {
	return fmt.Appendf(nil,
		`{"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "things.g%d.example.com"},
		"spec": {"group": "g%[1]d.example.com", "scope": "Namespaced", "names": {"kind": "Thing", "plural": "things"},
		"versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}}]}}`, i)
}

func countRequests(ctx context.Context, r *scenarioRun) error {
	env, err := r.startEnvironment(ctx, newCluster(func() ([]json.RawMessage, error) {
		objects, err := onlyPods(4000, 1000, r.seed)
		for i := range 200 {
			objects = append(objects, emptyCRD(i))
		}
		return objects, err
	}))
	if err != nil {
		return err
	}
	policies, err := r.writeTestConstraints(testConstraint(lacksLabel, "owner", onPods, "owner"))
	if err != nil {
		return err
	}
	want, _, err := r.audit(ctx, policies, "--kubeconfig", env.kubeconfig(), noShortcuts)
	if err != nil {
		return err
	}
	for _, size := range []int{1, 4} {
		spec := poolSpec{workerCount: size, policies: policies}
		audit, err := env.measureServerLoad(ctx, spec, want)
		if err != nil {
			return err
		}
		r.record(spec.String(), cpuSeconds(audit.cpu))
		r.recordServerLoad(audit)
		if size > 1 {
			r.recordAgainst("requests of 4 workers and their coordinator", count(audit.requests), atMost(60))
		}
	}
	return nil
}

// configMaps generates n ConfigMaps, spread evenly over Namespaces.
func configMaps(n, namespaces int, labels map[string]string) ([]json.RawMessage, error) {
	var objects []runtime.Object
	for i := range namespaces {
		objects = append(objects, namespace(i, nil))
	}
	for i := range n {
		meta := metav1.ObjectMeta{Namespace: namespaceName(i % namespaces), Name: fmt.Sprintf("settings-%d", i), Labels: labels}
		objects = append(objects, &corev1.ConfigMap{ObjectMeta: meta, Data: map[string]string{"value": "0"}})
	}
	return encode(objects)
}
