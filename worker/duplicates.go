package worker

import (
	"errors"
	"hash/maphash"
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/audit"
	"github.com/shardkeeper/shardkeeper/internal/object"
)

var errDuplicate = errors.New("several objects have one name, so it is listed again")

// duplicates finds the objects of a stream that share a name, as those of an aggregated API may.
// They must reach the Tracker together, or each would replace the findings of the last. Their
// UIDs are no help, since they may have none. It belongs to the stream's goroutine.
type duplicates struct {
	// buffering holds each list back until it has ended.
	buffering bool
	listing   bool
	buffer    []object.Raw

	seed maphash.Seed
	// versions holds a hash of each object's digest by the hash of its key. A collision only costs a list.
	versions map[uint64]uint64
	// shared holds the digests of the objects under each name that has several.
	shared map[object.Key][]object.Digest
}

// newDuplicates buffers from the start what cannot be watched, which only aggregated APIs serve.
func newDuplicates(resource object.Resource) *duplicates {
	return &duplicates{buffering: !resource.Watchable, seed: maphash.MakeSeed()}
}

func (d *duplicates) beginList() {
	d.listing, d.buffer, d.versions, d.shared = true, nil, map[uint64]uint64{}, nil
}

// page returns what can be delivered of a page now. errDuplicate must end the list.
func (d *duplicates) page(objects []object.Raw) ([]object.Raw, error) {
	if d.buffering {
		d.buffer = append(d.buffer, objects...)
		return nil, nil
	}
	for _, raw := range objects {
		if _, known := d.version(raw.Key); known {
			d.buffering = true
			return nil, errDuplicate
		}
		d.remember(raw)
	}
	return objects, nil
}

// endList returns what was held back.
func (d *duplicates) endList() []object.Raw {
	objects, digests := d.buffer, map[object.Key][]object.Digest{}
	d.listing, d.buffer, d.shared = false, nil, map[object.Key][]object.Digest{}
	for _, raw := range objects {
		d.remember(raw)
		if digests[raw.Key] = append(digests[raw.Key], raw.Digest); len(digests[raw.Key]) > 1 {
			d.shared[raw.Key] = digests[raw.Key]
		}
	}
	return audit.MergeDuplicates(objects)
}

// event reports whether a watch event can be delivered. If it does not say which of several
// objects it is about, only a new list can tell. An addition that repeats a known version is
// no news: some servers begin each watch with those.
func (d *duplicates) event(raw object.Raw, added bool) (deliver, relist bool) {
	version, known := d.version(raw.Key)
	switch digests := d.shared[raw.Key]; {
	case digests != nil:
		return false, !added || !slices.Contains(digests, raw.Digest)
	case added && known && version != maphash.Comparable(d.seed, raw.Digest):
		d.buffering = true
		return false, true
	}
	d.remember(raw)
	return true, false
}

func (d *duplicates) version(key object.Key) (version uint64, known bool) {
	version, known = d.versions[maphash.Comparable(d.seed, key)]
	return version, known
}

func (d *duplicates) remember(raw object.Raw) {
	if key := maphash.Comparable(d.seed, raw.Key); raw.Deleted() {
		delete(d.versions, key)
	} else {
		d.versions[key] = maphash.Comparable(d.seed, raw.Digest)
	}
}
