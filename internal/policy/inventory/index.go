package inventory

import (
	"context"
	"hash/maphash"
	"maps"
	"math/rand/v2"
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"

	"github.com/shardkeeper/shardkeeper/internal/policy/limiter"
)

// Join is a policy's scan of the inventory, filtered in a way that an index can speed up.
// An object can affect the verdict on an input only if one of its keys is among the input's probes.
type Join interface {
	// ID is unique to the scan and the code around it.
	ID() string
	// Scans reports whether the scan visits the object at a path.
	Scans(steps []string) bool
	// Keys returns the keys of the only object in store, or false if they cannot be computed.
	Keys(ctx context.Context, store *Store) ([]string, bool)
	// Probes returns the keys to look up for an input, or false if they cannot be computed.
	Probes(ctx context.Context, input *ast.Term, store *Store) ([]string, bool)
}

// indexBuckets splits an index into small maps, so that a change copies only a few of them.
const indexBuckets = 128

// index maps the keys of one Join to the paths of objects. It is immutable.
// It may list an object under a key that the object no longer has, which costs only time.
type index struct {
	join Join
	// unknownKey lists the objects whose keys could not be computed. They are candidates for every input.
	unknownKey Path
	seed       maphash.Seed
	buckets    [indexBuckets]map[Path][]Path
}

// paths makes keys unique among all indexes.
func (x *index) paths(keys []string) []Path {
	paths := make([]Path, len(keys), len(keys)+1)
	for i, key := range keys {
		paths[i] = x.unknownKey + " " + Path(key)
	}
	return paths
}

func (x *index) bucket(key Path) uint64 { return maphash.String(x.seed, string(key)) % indexBuckets }

// objects returns the sorted paths of the objects with a key.
func (x *index) objects(key Path) []Path { return x.buckets[x.bucket(key)][key] }

// WithIndexes returns the inventory with indexes for exactly these joins.
func (inv Inventory) WithIndexes(joins []Join) Inventory {
	indexes := make(map[string]*index, len(joins))
	for _, join := range joins {
		id := join.ID()
		if existing := inv.indexes[id]; existing != nil {
			indexes[id] = existing
		} else if indexes[id] == nil {
			empty := &index{join: join, unknownKey: Path("index " + id), seed: maphash.MakeSeed()}
			all := appendObjects(nil, inv.root, nil)
			indexes[id] = empty.update(Inventory{}, inv, all, make([][]Path, len(all)))
		}
	}
	if !maps.Equal(indexes, inv.indexes) {
		inv.indexes = indexes
		inv.version = rand.Uint64()
	}
	return inv
}

// appendObjects appends a Change for each object in the branch at steps.
func appendObjects(edits []Change, branch *ast.Term, steps []string) []Change {
	switch {
	case branch == nil:
	case len(steps) == objectDepth(steps):
		edits = append(edits, Change{steps: steps, value: branch})
	default:
		branch.Value.(ast.Object).Foreach(func(name, child *ast.Term) {
			edits = appendObjects(edits, child, append(slices.Clip(steps), string(name.Value.(ast.String))))
		})
	}
	return edits
}

// Candidates returns an inventory with only the objects that can pass the joins for an input, and the
// paths that this selection depends on. It returns false if an index is missing or the probes are unknown.
func (inv Inventory) Candidates(ctx context.Context, joins []Join, input *ast.Term) (candidates Inventory, read []Path, ok bool) {
	var edits []Change
	store := inv.NewStore()
	for _, join := range joins {
		x := inv.indexes[join.ID()]
		if x == nil {
			return Inventory{}, nil, false
		}
		probes, ok := join.Probes(ctx, input, store)
		if !ok {
			return Inventory{}, nil, false
		}
		for _, key := range append(x.paths(probes), x.unknownKey) {
			read = append(read, key)
			for _, path := range x.objects(key) {
				steps := path.steps()
				if value := inv.get(steps); value != nil {
					edits = append(edits, Change{steps: steps, value: ast.NewTerm(value)})
				}
			}
		}
	}
	if len(edits) > 0 {
		candidates.root = applyEdits(nil, edits)
	}
	return candidates, append(read, store.PathsRead()...), true
}

// keysOf returns the keys of the object at a path, if there is one.
func (x *index) keysOf(ctx context.Context, inv Inventory, steps []string) []Path {
	value := inv.get(steps)
	if value == nil || !x.join.Scans(steps) {
		return nil
	}
	alone := Inventory{root: applyEdits(nil, []Change{{steps: steps, value: ast.NewTerm(value)}})}
	if keys, ok := x.join.Keys(ctx, alone.NewStore()); ok {
		return x.paths(keys)
	}
	return []Path{x.unknownKey}
}

// memberships says, by key and then by object, whether the object now has the key.
type memberships map[Path]map[Path]bool

// update returns the index of next, which the edits have made from last.
// It appends the old and new keys of each edited object to its entry in affected.
func (x *index) update(last, next Inventory, edits []Change, affected [][]Path) *index {
	var changes memberships
	limiter.Supervise(context.Background(), func(ctx context.Context) {
		changes = memberships{}
		for i, e := range edits {
			path := newPath(e.steps)
			record := func(keys []Path, member bool) {
				for _, key := range keys {
					if changes[key] == nil {
						changes[key] = map[Path]bool{}
					}
					changes[key][path] = member
				}
				affected[i] = append(affected[i], keys...)
			}
			if _, unknown := slices.BinarySearch(x.objects(x.unknownKey), path); unknown {
				record([]Path{x.unknownKey}, false)
			} else {
				record(x.keysOf(ctx, last, e.steps), false)
			}
			record(x.keysOf(ctx, next, e.steps), true)
		}
	})
	return x.with(changes)
}

// with returns the index after the changes. It copies only the buckets that they touch.
func (x *index) with(changes memberships) *index {
	if len(changes) == 0 {
		return x
	}
	next := *x
	var copied [indexBuckets]bool
	for key, members := range changes {
		objects := slices.Concat(x.objects(key), slices.Collect(maps.Keys(members)))
		objects = slices.DeleteFunc(objects, func(path Path) bool {
			member, changed := members[path]
			return changed && !member
		})
		slices.Sort(objects)
		b := x.bucket(key)
		if !copied[b] {
			copied[b] = true
			next.buckets[b] = map[Path][]Path{}
			maps.Copy(next.buckets[b], x.buckets[b])
		}
		if len(objects) == 0 {
			delete(next.buckets[b], key)
		} else {
			next.buckets[b][key] = slices.Compact(objects)
		}
	}
	return &next
}
