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

// site is an API server with a scenario's own copy of a cluster.
type site struct {
	*trial
	cluster *cluster
	objects []json.RawMessage
	kube    *testbed.Kube
	// changes counts the numbers that churns have taken.
	changes int
}

func (t *trial) open(ctx context.Context, c *cluster) (*site, error) {
	objects, err := c.objects()
	if err != nil {
		return nil, err
	}
	image, err := t.image(ctx, objects)
	if err != nil {
		return nil, err
	}
	s := &site{trial: t, cluster: c, objects: objects}
	t.bed.Env = serverEnvironment()
	defer func() { t.bed.Env = nil }()
	if s.kube, err = t.bed.StartKubeFrom(ctx, image); err != nil {
		return nil, err
	}
	return s, s.awaitCaches(ctx)
}

// awaitCaches keeps the API server's start out of the figures: it refuses to watch
// a kind until it has cached it.
func (s *site) awaitCaches(ctx context.Context) error {
	kinds := map[schema.GroupVersionKind]bool{}
	for _, o := range s.objects {
		kinds[testbed.KindOf(o)] = true
	}
	for kind := range kinds {
		resource, err := s.resource(ctx, kind, "")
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

func (s *site) resource(ctx context.Context, kind schema.GroupVersionKind, namespace string) (dynamic.ResourceInterface, error) {
	var sample unstructured.Unstructured
	sample.SetGroupVersionKind(kind)
	sample.SetNamespace(namespace)
	return s.kube.Resource(ctx, &sample)
}

func (s *site) kubeconfig() string { return s.kube.Kubeconfig(testbed.Auditor) }

func (s *site) apply(ctx context.Context, documents ...string) error {
	return withObjects(ctx, documents, s.kube.Apply)
}

func (s *site) delete(ctx context.Context, documents ...string) error {
	return withObjects(ctx, documents, s.kube.Delete)
}

func withObjects(ctx context.Context, documents []string, do func(context.Context, ...*unstructured.Unstructured) error) error {
	content := manifest.Read("bench", strings.NewReader(joinDocuments(documents)))
	if err := content.Err(); err != nil {
		return err
	}
	return do(ctx, content.Objects()...)
}

func joinDocuments(documents []string) string { return "---\n" + strings.Join(documents, "\n---\n") }

// requests counts those of the measured processes with any of the verbs.
func (s *site) requests(verbs ...string) (n int, err error) {
	for _, verb := range verbs {
		found, err := s.kube.Requests(verb, "")
		if err != nil {
			return 0, err
		}
		n += len(found)
	}
	return n, nil
}
