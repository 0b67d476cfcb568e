package worker

import (
	"errors"
	"hash/maphash"

	"github.com/shardkeeper/shardkeeper/internal/audit"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

var errDuplicate = errors.New("several objects have one name, so it is listed again")

// duplicateDetector finds the objects of a stream that share a name, as those of an aggregated API may.
// They must reach the Tracker together, or each would replace the findings of the last. Their
// UIDs are no help, since they may have none. It belongs to the stream's goroutine.
type duplicateDetector struct {
	// buffering holds each list back until it has ended.
	buffering bool
	listing   bool
	buffer    []object.Raw

	// names is keyed by the hash of an object's key. A collision only costs lists.
	names map[uint64]nameUse
	// shared holds the hashes of the listed objects that share a name.
	shared map[uint64]bool
	seed   maphash.Seed

	// twins holds the count before the addition, for each name under which a watch has added an object that was known.
	twins map[uint64]int32
	// repeats means that the next list had no such twin: the server begins each watch by repeating its objects.
	repeats bool
}

// nameUse is what is known of the objects with one name.
type nameUse struct {
	// version is the hash of the last of them.
	version uint64
	count   int32
	// several means that there may be more than one.
	several bool
}

// newDuplicateDetector buffers from the start what cannot be watched, which only aggregated APIs serve.
func newDuplicateDetector(resource object.Resource) *duplicateDetector {
	return &duplicateDetector{buffering: !resource.Watchable, seed: maphash.MakeSeed(), twins: map[uint64]int32{}}
}

func (d *duplicateDetector) beginList() {
	d.listing, d.buffer, d.names, d.shared = true, nil, map[uint64]nameUse{}, map[uint64]bool{}
}

func (d *duplicateDetector) hashes(raw object.Raw) (name, version uint64) {
	name = maphash.Comparable(d.seed, raw.Key)
	return name, name ^ maphash.Comparable(d.seed, raw.Digest)
}

// page returns what can be delivered of a page now. errDuplicate must end the list.
func (d *duplicateDetector) page(objects []object.Raw) ([]object.Raw, error) {
	for _, raw := range objects {
		name, version := d.hashes(raw)
		earlier, several := d.names[name]
		if d.names[name] = (nameUse{version: version, count: earlier.count + 1, several: several}); several {
			d.shared[earlier.version] = true
		}
		if several && !d.buffering {
			d.buffering = true
			return nil, errDuplicate
		}
	}
	if d.buffering {
		d.buffer = append(d.buffer, objects...)
		return nil, nil
	}
	return objects, nil
}

// endList returns what was held back.
func (d *duplicateDetector) endList() []object.Raw {
	for name, before := range d.twins {
		d.repeats = d.names[name].count <= before
	}
	clear(d.twins)
	objects := d.buffer
	d.listing, d.buffer = false, nil
	return audit.MergeDuplicates(objects)
}

// event reports whether a watch event can be delivered. One about a shared name does not
// say which object it means, and only a new list can tell.
func (d *duplicateDetector) event(raw object.Raw, added bool) (deliver, relist bool) {
	name, version := d.hashes(raw)
	use, known := d.names[name]
	switch isTwin := added && known && (use.version == version || d.shared[version]); {
	case isTwin && d.repeats:
		// A real twin has the same findings, and a later event on its name brings a list.
		use.several = true
		d.names[name] = use
		return false, false
	case isTwin:
		d.buffering, d.twins[name] = true, use.count
		return false, true
	case known && (added || use.several):
		d.buffering = true
		return false, true
	case raw.Deleted():
		delete(d.names, name)
	default:
		d.names[name] = nameUse{version: version, count: 1}
	}
	return true, false
}
