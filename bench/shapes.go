package main

import (
	"context"
	"encoding/json"
	"fmt"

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

func skewPods(ctx context.Context, r *scenarioRun) error {
	for _, namespaces := range []int{100, 1} {
		env, err := r.startEnvironment(ctx, newCluster(func() ([]json.RawMessage, error) { return onlyPods(5000, namespaces, r.seed) }))
		if err != nil {
			return err
		}
		for _, size := range []int{1, 2, 4} {
			audit, err := env.runFirstAudit(ctx, poolSpec{workerCount: size})
			if err != nil {
				return err
			}
			r.record(fmt.Sprintf("namespaces: %d, workers: %d; the busiest", namespaces, size), cpuSeconds(audit.busiest.CPU))
			r.record("  time until complete", seconds(audit.took))
		}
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
