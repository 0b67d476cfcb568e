package main

import (
	"context"
	"encoding/json"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

// environment is an API server with a scenario's own copy of a cluster.
type environment struct {
	*scenarioRun
	cluster *cluster
	objects []json.RawMessage
	kube    *testbed.Kube
	// changes is the first change number that no churn has used.
	changes int
}

func (r *scenarioRun) startEnvironment(ctx context.Context, c *cluster) (*environment, error) {
	objects, err := c.objects()
	if err != nil {
		return nil, err
	}
	snapshot, err := r.etcdSnapshot(ctx, objects)
	if err != nil {
		return nil, err
	}
	env := &environment{scenarioRun: r, cluster: c, objects: objects}
	if env.kube, err = r.sandbox.StartKubeFromSnapshot(ctx, snapshot); err != nil {
		return nil, err
	}
	return env, env.awaitCaches(ctx)
}

// awaitCaches waits until the API server has filled its watch cache for each kind, so that its start-up is not
// measured. It refuses watches until then.
func (e *environment) awaitCaches(ctx context.Context) error {
	kinds := map[schema.GroupVersionKind]bool{}
	for _, o := range e.objects {
		kinds[testbed.KindOf(o)] = true
	}
	for kind := range kinds {
		resource, err := e.resource(ctx, kind, "")
		if err != nil {
			return err
		}
		err = testbed.Until(ctx, func() error {
			watch, err := resource.Watch(ctx, metav1.ListOptions{FieldSelector: "metadata.name=none"})
			if err == nil {
				watch.Stop()
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (e *environment) resource(ctx context.Context, kind schema.GroupVersionKind, namespace string) (dynamic.ResourceInterface, error) {
	var sample unstructured.Unstructured
	sample.SetGroupVersionKind(kind)
	sample.SetNamespace(namespace)
	return e.kube.Resource(ctx, &sample)
}

func (e *environment) kubeconfig() string { return e.kube.Kubeconfig(testbed.Auditor) }

func (e *environment) apply(ctx context.Context, documents ...string) error {
	return withObjects(ctx, documents, e.kube.Apply)
}

func (e *environment) delete(ctx context.Context, documents ...string) error {
	return withObjects(ctx, documents, e.kube.Delete)
}

func withObjects(ctx context.Context, documents []string, do func(context.Context, ...*unstructured.Unstructured) error) error {
	content := manifest.Read("bench", strings.NewReader(joinDocuments(documents)))
	if err := content.Err(); err != nil {
		return err
	}
	return do(ctx, content.Objects()...)
}

func joinDocuments(documents []string) string { return "---\n" + strings.Join(documents, "\n---\n") }

// requests counts the measured processes' requests to the API server that have one of the verbs.
func (e *environment) requests(verbs ...string) (n int, err error) {
	for _, verb := range verbs {
		found, err := e.kube.Requests(verb, "")
		if err != nil {
			return 0, err
		}
		n += len(found)
	}
	return n, nil
}
