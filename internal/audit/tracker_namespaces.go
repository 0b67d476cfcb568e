package audit

import (
	"context"
	"maps"
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// Lookout tells a Tracker what the cluster holds now. The World and the stream may each be behind that.
type Lookout interface {
	// Namespace returns a deleted one if there is none.
	Namespace(ctx context.Context, name string) (object.Raw, error)
	// Objects returns those of the slice that are in a namespace.
	Objects(ctx context.Context, namespace string) (map[object.Key]bool, error)
}

// worldFor adds the Namespaces that are so new that the World lacks them. It also names
// the objects that went with their Namespace, which the stream has yet to say: judged
// without it, they would get findings about a state that never was.
func (t *Tracker) worldFor(ctx context.Context, next []appointment) (_ World, gone map[*entry]bool, _ error) {
	world, homeless := t.situation.World, t.homeless(next)
	if len(homeless) == 0 {
		return world, nil, nil
	}
	gone = map[*entry]bool{}
	var fetched []object.Raw
	for _, name := range slices.Sorted(maps.Keys(homeless)) {
		namespace, orphans, err := t.lookFor(ctx, name)
		if err != nil {
			return world, nil, err
		}
		fetched = append(fetched, namespace)
		for _, e := range homeless[name] {
			gone[e] = namespace.Deleted() && !orphans[e.key]
		}
	}
	world, err := world.WithNamespaces(fetched)
	return world, gone, err
}

// homeless groups the entries that are to be judged by a Namespace that the World lacks.
func (t *Tracker) homeless(next []appointment) map[string][]*entry {
	if !slices.ContainsFunc(t.situation.Rules, func(rule Rule) bool { return rule.Hold == NotHeld && rule.Needs.Namespace }) {
		return nil
	}
	homeless := map[string][]*entry{}
	for _, e := range next {
		if name := e.key.Namespace; name != "" && t.situation.World.namespaces[name] == nil && t.needsBody(e.entry) {
			homeless[name] = append(homeless[name], e.entry)
		}
	}
	return homeless
}

// lookFor returns a Namespace and, if it is deleted, the objects that have outlived it.
func (t *Tracker) lookFor(ctx context.Context, name string) (namespace object.Raw, orphans map[object.Key]bool, err error) {
	if namespace, err = t.lookout.Namespace(ctx, name); err != nil || !namespace.Deleted() {
		return namespace, nil, err
	}
	if orphans, err = t.lookout.Objects(ctx, name); err != nil || len(orphans) == 0 {
		return namespace, nil, err
	}
	// They may be new, in a Namespace that has just been created again.
	namespace, err = t.lookout.Namespace(ctx, name)
	return namespace, orphans, err
}
