package audit

import (
	"bytes"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// duplicateSeparator lies between the bodies of objects that share a name. JSON never contains it.
const duplicateSeparator = 0

// MergeDuplicates returns one Raw for each name, which a Tracker takes for all the objects that
// have it. An aggregated API may list several, as OLM does for a package in two catalogs.
func MergeDuplicates(objects []object.Raw) []object.Raw {
	merged, positions := make([]object.Raw, 0, len(objects)), make(map[object.Key]int, len(objects))
	bodies := map[int][][]byte{}
	for _, raw := range objects {
		if i, repeated := positions[raw.Key]; repeated {
			bodies[i] = append(bodies[i], raw.Body)
		} else {
			positions[raw.Key], merged = len(merged), append(merged, raw)
		}
	}
	for i, later := range bodies {
		merged[i] = object.NewRaw(merged[i].Key, bytes.Join(append([][]byte{merged[i].Body}, later...), []byte{duplicateSeparator}))
	}
	return merged
}

// lastDuplicate is the one that the inventory and OPAs hold, which have one place for each name.
func lastDuplicate(raw object.Raw) object.Raw {
	if i := bytes.LastIndexByte(raw.Body, duplicateSeparator); i >= 0 {
		return object.NewRaw(raw.Key, raw.Body[i+1:])
	}
	return raw
}

// countDuplicates notes how many objects a Raw stands for.
func (t *Tracker) countDuplicates(raw object.Raw) {
	if extra := bytes.Count(raw.Body, []byte{duplicateSeparator}); extra > 0 {
		t.duplicates[raw.Key] = extra
	} else {
		delete(t.duplicates, raw.Key)
	}
}
