package tracker

import (
	"bytes"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// duplicateSeparator separates the bodies of objects that share a name. JSON never contains it.
const duplicateSeparator = 0

// MergeDuplicates joins the objects that share a name into one Raw, and a Tracker evaluates each object in it.
// An aggregated API may list such objects, as OLM does for a package that is in two catalogs.
func MergeDuplicates(objects []object.Raw) []object.Raw {
	merged, positions := make([]object.Raw, 0, len(objects)), make(map[object.Key]int, len(objects))
	later := map[int][][]byte{}
	for _, raw := range objects {
		if i, repeated := positions[raw.Key]; repeated {
			later[i] = append(later[i], raw.Body)
		} else {
			positions[raw.Key] = len(merged)
			merged = append(merged, raw)
		}
	}
	for i, bodies := range later {
		merged[i] = object.NewRaw(merged[i].Key, bytes.Join(append([][]byte{merged[i].Body}, bodies...), []byte{duplicateSeparator}))
	}
	return merged
}

// CountDuplicates returns how many objects a Raw from MergeDuplicates has besides the first.
func CountDuplicates(raw object.Raw) int { return bytes.Count(raw.Body, []byte{duplicateSeparator}) }

// LastDuplicate returns the last object in a Raw from MergeDuplicates.
// The inventory and OPAs can hold only one object under a name, and get that one.
func LastDuplicate(raw object.Raw) object.Raw {
	if i := bytes.LastIndexByte(raw.Body, duplicateSeparator); i >= 0 {
		return object.NewRaw(raw.Key, raw.Body[i+1:])
	}
	return raw
}

// SplitDuplicates undoes MergeDuplicates, and leaves out deletions.
func SplitDuplicates(merged []object.Raw) (objects []object.Raw) {
	for _, raw := range merged {
		if CountDuplicates(raw) > 0 {
			for body := range bytes.SplitSeq(raw.Body, []byte{duplicateSeparator}) {
				objects = append(objects, object.NewRaw(raw.Key, body))
			}
		} else if !raw.Deleted() {
			objects = append(objects, raw)
		}
	}
	return objects
}

func (t *Tracker) countDuplicates(raw object.Raw) {
	if others := CountDuplicates(raw); others > 0 {
		t.duplicates[raw.Key] = others
	} else {
		delete(t.duplicates, raw.Key)
	}
}
