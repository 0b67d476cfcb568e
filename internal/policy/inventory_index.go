package policy

import (
	"context"
	"hash/maphash"
	"maps"
	"math/rand/v2"
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"
)

// indexBuckets divides an index, so that a change copies little of it.
const indexBuckets = 128

// index files the objects of an Inventory under the keys of one Join. It is immutable.
// It may name objects that no longer have a key, which does no harm.
type index struct {
	Join
	seed    maphash.Seed
	buckets [indexBuckets]map[InventoryPath][]InventoryPath
}

func (x *index) bucket(key InventoryPath) uint64 {
	return maphash.String(x.seed, string(key)) % indexBuckets
}

// objects returns the places of the objects under a key, sorted.
func (x *index) objects(key InventoryPath) []InventoryPath { return x.buckets[x.bucket(key)][key] }

// WithIndexes returns the inventory with indexes for these joins and no others.
func (inv Inventory) WithIndexes(joins []Join) Inventory {
	indexes := make(map[string]*index, len(joins))
	for _, join := range joins {
		if indexes[join.id()] == nil {
			indexes[join.id()] = inv.indexes[join.id()]
		}
		if indexes[join.id()] == nil {
			all := objectsBelow(inv.root, nil, nil)
			indexes[join.id()] = (&index{Join: join, seed: maphash.MakeSeed()}).with(Inventory{}, inv, all, make([][]InventoryPath, len(all)))
		}
	}
	if !maps.Equal(indexes, inv.indexes) {
		inv.indexes, inv.version = indexes, rand.Uint64()
	}
	return inv
}

func objectsBelow(branch *ast.Term, steps []string, found []edit) []edit {
	switch {
	case branch == nil:
	case len(steps) == objectDepth(steps):
		found = append(found, edit{steps: steps, value: branch})
	default:
		branch.Value.(ast.Object).Foreach(func(name, child *ast.Term) {
			found = objectsBelow(child, append(slices.Clip(steps), string(name.Value.(ast.String))), found)
		})
	}
	return found
}

// with returns the index of next, which differs from last by the edits. It adds the
// keys that each object had or has to stirred.
func (x *index) with(last, next Inventory, edits []edit, affected [][]InventoryPath) (changed *index) {
	Supervise(context.Background(), func(ctx context.Context) { changed = x.edited(ctx, last, next, edits, affected) })
	return changed
}

func (x *index) edited(ctx context.Context, last, next Inventory, edits []edit, affected [][]InventoryPath) *index {
	// filed says, by key and object, whether the object is now under the key.
	filed := map[InventoryPath]map[InventoryPath]bool{}
	for i, e := range edits {
		place := newInventoryPath(e.steps)
		file := func(keys []InventoryPath, under bool) {
			for _, key := range keys {
				if filed[key] == nil {
					filed[key] = map[InventoryPath]bool{}
				}
				filed[key][place], affected[i] = under, append(affected[i], key)
			}
		}
		if _, found := slices.BinarySearch(x.objects(x.anyKey()), place); found {
			file([]InventoryPath{x.anyKey()}, false)
		} else {
			file(x.keys(ctx, e.steps, last.at(e.steps)), false)
		}
		file(x.keys(ctx, e.steps, next.at(e.steps)), true)
	}
	if len(filed) == 0 {
		return x
	}

	changed, copied := *x, [indexBuckets]bool{}
	for key, places := range filed {
		objects := slices.DeleteFunc(slices.Concat(x.objects(key), slices.Collect(maps.Keys(places))), func(place InventoryPath) bool {
			under, edited := places[place]
			return edited && !under
		})
		slices.Sort(objects)
		b := x.bucket(key)
		if !copied[b] {
			changed.buckets[b], copied[b] = map[InventoryPath][]InventoryPath{}, true
			maps.Copy(changed.buckets[b], x.buckets[b])
		}
		if changed.buckets[b][key] = slices.Compact(objects); len(objects) == 0 {
			delete(changed.buckets[b], key)
		}
	}
	return &changed
}
