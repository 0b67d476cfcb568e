package worker

import (
	"cmp"
	"context"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/shardkeeper/shardkeeper/internal/kube"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// cluster is what slices need of the API server.
type cluster interface {
	Get(ctx context.Context, resource object.Resource, key object.Key) (object.Raw, error)
	List(ctx context.Context, target kube.Target, page func([]object.Raw) error) error
	// Reflect runs a Reflector that has no Client yet, until ctx ends.
	Reflect(ctx context.Context, reflector *kube.Reflector)
}

type kubeCluster struct{ *kube.Client }

func (c kubeCluster) Reflect(ctx context.Context, reflector *kube.Reflector) {
	reflector.Client = c.Client
	reflector.Run(ctx)
}

// targetOf selects a stream's objects in one namespace, or all of them if namespace is empty.
func targetOf(stream *pool.Stream, namespace string) kube.Target {
	target := kube.Select(stream.Resource, stream.Selection)
	target.Namespace = cmp.Or(namespace, target.Namespace)
	target.Mask = stream.Mask
	return target
}

// liveReader is a tracker.LiveReader.
type liveReader struct {
	cluster cluster
	stream  *pool.Stream
	lists   prometheus.Counter
}

func (l liveReader) Namespace(ctx context.Context, name string) (object.Raw, error) {
	return l.cluster.Get(ctx, object.Namespaces(), object.Key{Name: name})
}

func (l liveReader) Objects(ctx context.Context, namespace string) (map[object.Key]bool, error) {
	target, found := targetOf(l.stream, namespace), map[object.Key]bool{}
	target.MetadataOnly = true
	err := l.list(ctx, target, func(page []object.Raw) error {
		for _, raw := range page {
			found[raw.Key] = true
		}
		return nil
	})
	return found, err
}

func (l liveReader) list(ctx context.Context, target kube.Target, page func([]object.Raw) error) error {
	l.lists.Inc()
	return l.cluster.List(ctx, target, page)
}
