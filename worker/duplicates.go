package worker

import (
	"errors"
	"hash/maphash"

	"github.com/shardkeeper/shardkeeper/internal/audit/tracker"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

var errDuplicate = errors.New("several objects have one name, so it is listed again")

// duplicateDetector finds objects that share a name, as those of an aggregated API may. They must reach the Tracker
// together, or each would replace the findings of the one before. UIDs cannot tell them apart, since they may have none.
// Only the reader's goroutine uses it.
type duplicateDetector struct {
	// buffering is set once duplicates are possible. Each list is then held in buffer until it ends, and merged.
	buffering bool
	buffer    []object.Raw

	seed maphash.Seed
	// names is keyed by the hash of an object's key. A collision only causes extra lists.
	names map[uint64]nameUse
	// shadowed holds the version hash of each listed object that a later one with its name has replaced in names.
	shadowed map[uint64]bool

	// A watch may add an object that is identical to a known one. That is either a second object, or a server that begins
	// each watch by replaying its objects. suspects holds each such name with its count so far, for the next list to decide.
	suspects map[uint64]int32
	// replays means that the list had no second object, so the server replays.
	replays bool
}

// nameUse is what is known of the objects with one name.
type nameUse struct {
	// version is the hash of the last of them.
	version uint64
	count   int32
	// shared means that there may be more than one.
	shared bool
}

// newDuplicateDetector buffers from the start a resource that cannot be watched, since only aggregated APIs serve those.
func newDuplicateDetector(resource object.Resource) *duplicateDetector {
	return &duplicateDetector{buffering: !resource.Watchable, seed: maphash.MakeSeed(), suspects: map[uint64]int32{}}
}

func (d *duplicateDetector) beginList() {
	d.buffer = nil
	d.names = map[uint64]nameUse{}
	d.shadowed = map[uint64]bool{}
}

func (d *duplicateDetector) hashes(raw object.Raw) (name, version uint64) {
	name = maphash.Comparable(d.seed, raw.Key)
	return name, name ^ maphash.Comparable(d.seed, raw.Digest)
}

// page returns the objects of a page that can be delivered now. After errDuplicate, the list must start again.
func (d *duplicateDetector) page(objects []object.Raw) ([]object.Raw, error) {
	for _, raw := range objects {
		name, version := d.hashes(raw)
		earlier, shared := d.names[name]
		d.names[name] = nameUse{version: version, count: earlier.count + 1, shared: shared}
		if !shared {
			continue
		}
		d.shadowed[earlier.version] = true
		if !d.buffering {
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

// endList returns the buffered objects, merged by name.
func (d *duplicateDetector) endList() []object.Raw {
	for name, before := range d.suspects {
		d.replays = d.names[name].count <= before
	}
	clear(d.suspects)
	objects := d.buffer
	d.buffer = nil
	return tracker.MergeDuplicates(objects)
}

// event says what to do with a watch event. An event on a shared name does not say which object it means, so it needs a new list.
func (d *duplicateDetector) event(raw object.Raw, added bool) (deliver, relist bool) {
	name, version := d.hashes(raw)
	use, known := d.names[name]
	identical := added && known && (use.version == version || d.shadowed[version])
	switch {
	case identical && d.replays:
		// If it is a second object after all, it has the same findings, and any later event on the name causes a list.
		use.shared = true
		d.names[name] = use
		return false, false
	case identical:
		d.buffering = true
		d.suspects[name] = use.count
		return false, true
	case known && (added || use.shared):
		d.buffering = true
		return false, true
	case raw.Deleted():
		delete(d.names, name)
	default:
		d.names[name] = nameUse{version: version, count: 1}
	}
	return true, false
}
