package worker

import (
	"errors"
	"hash/maphash"

	"github.com/shardkeeper/shardkeeper/internal/audit"
	"github.com/shardkeeper/shardkeeper/internal/object"
)

// maxFalseAlarms is how many lists in a row may fail to show a duplicate that the watch has announced.
// The server then is one that begins each watch by repeating its objects as additions.
const maxFalseAlarms = 2

var errDuplicate = errors.New("several objects have one name, so it is listed again")

// duplicates finds the objects of a stream that share a name, as those of an aggregated API may.
// They must reach the Tracker together, or each would replace the findings of the last. Their
// UIDs are no help, since they may have none. It belongs to the stream's goroutine.
type duplicates struct {
	// buffering holds each list back until it has ended.
	buffering bool
	listing   bool
	buffer    []object.Raw

	// counts holds the number of objects by the hash of their key. A collision only costs lists.
	counts map[uint64]int32
	seed   maphash.Seed

	// announced holds the count before an addition, for each name that the next list should have more of.
	announced   map[uint64]int32
	falseAlarms int
}

// newDuplicates buffers from the start what cannot be watched, which only aggregated APIs serve.
func newDuplicates(resource object.Resource) *duplicates {
	return &duplicates{buffering: !resource.Watchable, seed: maphash.MakeSeed(), announced: map[uint64]int32{}}
}

func (d *duplicates) beginList() { d.listing, d.buffer, d.counts = true, nil, map[uint64]int32{} }

// page returns what can be delivered of a page now. errDuplicate must end the list.
func (d *duplicates) page(objects []object.Raw) ([]object.Raw, error) {
	for _, raw := range objects {
		name := maphash.Comparable(d.seed, raw.Key)
		if d.counts[name]++; d.counts[name] > 1 && !d.buffering {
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
func (d *duplicates) endList() []object.Raw {
	if len(d.announced) > 0 {
		d.falseAlarms++
	}
	for name, before := range d.announced {
		if d.counts[name] > before {
			d.falseAlarms = 0
		}
	}
	clear(d.announced)
	objects := d.buffer
	d.listing, d.buffer = false, nil
	return audit.MergeDuplicates(objects)
}

// event reports whether a watch event can be delivered. One about a shared name does not
// say which object it means, and only a new list can tell.
func (d *duplicates) event(raw object.Raw, added bool) (deliver, relist bool) {
	name := maphash.Comparable(d.seed, raw.Key)
	switch count := d.counts[name]; {
	case added && count > 0 && d.falseAlarms < maxFalseAlarms:
		d.buffering, d.announced[name] = true, count
		return false, true
	case count > 1:
		return false, !added
	case raw.Deleted():
		delete(d.counts, name)
	default:
		d.counts[name] = 1
	}
	return true, false
}
