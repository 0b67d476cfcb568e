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

// LastDuplicate returns the last object in a Raw from MergeDuplicates, and how many others the Raw has.
// The inventory and OPAs can hold only one object under a name, and get that one.
func LastDuplicate(raw object.Raw) (last object.Raw, others int) {
	i := bytes.LastIndexByte(raw.Body, duplicateSeparator)
	if i < 0 {
		return raw, 0
	}
	return object.NewRaw(raw.Key, raw.Body[i+1:]), bytes.Count(raw.Body, []byte{duplicateSeparator})
}

func (t *Tracker) countDuplicates(raw object.Raw) {
	if others := bytes.Count(raw.Body, []byte{duplicateSeparator}); others > 0 {
		t.duplicates[raw.Key] = others
	} else {
		delete(t.duplicates, raw.Key)
	}
}
