package tracker

import (
	"context"
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/audit"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// LiveReader reads straight from the API server, for when the reference data or the slice's watch may be behind.
type LiveReader interface {
	// Namespace returns a deletion if the Namespace does not exist.
	Namespace(ctx context.Context, name string) (object.Raw, error)
	// Objects returns the keys of the kind's objects in a namespace.
	Objects(ctx context.Context, namespace string) (map[object.Key]bool, error)
}

// referenceDataFor returns the reference data for one step, with any late Namespaces of the items.
//
// A Namespace can also be absent because it was deleted, together with objects whose deletion the watch has not delivered
// yet. Those are returned as deleted. Evaluating them without their Namespace would report a state that never existed.
func (t *Tracker) referenceDataFor(ctx context.Context, items []workItem) (audit.ReferenceData, map[object.Key]bool, error) {
	if !slices.ContainsFunc(t.evalContext.Rules, func(rule Rule) bool { return rule.Hold == NotHeld && rule.Needs.Namespace }) {
		return t.evalContext.Data, nil, nil
	}
	keys := make([]object.Key, 0, len(items))
	for _, item := range items {
		if t.needsBody(item.entry) {
			keys = append(keys, item.key)
		}
	}
	deleted := map[object.Key]bool{}
	data, err := t.evalContext.Data.WithLateNamespaces(keys, func(names []string) (fetched []object.Raw, _ error) {
		for _, name := range names {
			namespace, orphans, err := t.fetchNamespace(ctx, name)
			if err != nil {
				return nil, err
			}
			fetched = append(fetched, namespace)
			for _, key := range keys {
				if key.Namespace == name && namespace.Deleted() && !orphans[key] {
					deleted[key] = true
				}
			}
		}
		return fetched, nil
	})
	return data, deleted, err
}

// fetchNamespace returns a Namespace and, if it is deleted, the objects that still exist in it.
func (t *Tracker) fetchNamespace(ctx context.Context, name string) (namespace object.Raw, orphans map[object.Key]bool, err error) {
	if namespace, err = t.live.Namespace(ctx, name); err != nil || !namespace.Deleted() {
		return namespace, nil, err
	}
	if orphans, err = t.live.Objects(ctx, name); err != nil || len(orphans) == 0 {
		return namespace, nil, err
	}
	// The objects may be new ones, in a Namespace that was created again between the two requests.
	namespace, err = t.live.Namespace(ctx, name)
	return namespace, orphans, err
}
