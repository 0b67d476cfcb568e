package audit

import (
	"context"
	"maps"
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// LiveReader tells a Tracker what the cluster holds now. The World and the stream may each be behind that.
type LiveReader interface {
	// Namespace returns a deleted one if there is none.
	Namespace(ctx context.Context, name string) (object.Raw, error)
	// Objects returns those of the slice that are in a namespace.
	Objects(ctx context.Context, namespace string) (map[object.Key]bool, error)
}

// referenceDataFor adds the Namespaces that are so new that the World lacks them. It also names
// the objects that went with their Namespace, which the stream has yet to say: judged
// without it, they would get findings about a state that never was.
func (t *Tracker) referenceDataFor(ctx context.Context, next []workItem) (_ ReferenceData, gone map[*entry]bool, _ error) {
	data, homeless := t.evalContext.Data, t.missingNamespaces(next)
	if len(homeless) == 0 {
		return data, nil, nil
	}
	gone = map[*entry]bool{}
	var fetched []object.Raw
	for _, name := range slices.Sorted(maps.Keys(homeless)) {
		namespace, orphans, err := t.lookFor(ctx, name)
		if err != nil {
			return data, nil, err
		}
		fetched = append(fetched, namespace)
		for _, e := range homeless[name] {
			gone[e] = namespace.Deleted() && !orphans[e.key]
		}
	}
	data, err := data.WithNamespaces(fetched)
	return data, gone, err
}

// missingNamespaces groups the entries that are to be judged by a Namespace that the World lacks.
func (t *Tracker) missingNamespaces(next []workItem) map[string][]*entry {
	if !slices.ContainsFunc(t.evalContext.Rules, func(rule Rule) bool { return rule.Hold == NotHeld && rule.Needs.Namespace }) {
		return nil
	}
	homeless := map[string][]*entry{}
	for _, e := range next {
		if name := e.key.Namespace; name != "" && t.evalContext.Data.namespaces[name] == nil && t.needsBody(e.entry) {
			homeless[name] = append(homeless[name], e.entry)
		}
	}
	return homeless
}

// lookFor returns a Namespace and, if it is deleted, the objects that have outlived it.
func (t *Tracker) lookFor(ctx context.Context, name string) (namespace object.Raw, orphans map[object.Key]bool, err error) {
	if namespace, err = t.live.Namespace(ctx, name); err != nil || !namespace.Deleted() {
		return namespace, nil, err
	}
	if orphans, err = t.live.Objects(ctx, name); err != nil || len(orphans) == 0 {
		return namespace, nil, err
	}
	// They may be new, in a Namespace that has just been created again.
	namespace, err = t.live.Namespace(ctx, name)
	return namespace, orphans, err
}
