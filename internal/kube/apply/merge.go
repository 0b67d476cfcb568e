package apply

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// listKey tells the items of a list apart: by some fields, or by their whole values if it is empty.
type listKey []string

// listKey returns false for a list that is replaced as a whole.
func (o ownership) listKey(items []any) (_ listKey, merges bool) {
	for _, node := range []fields{o.deployer, o.others} {
		for step := range node {
			var key fields
			if encoded, isKey := strings.CutPrefix(step, "k:"); isKey && json.Unmarshal([]byte(encoded), &key) == nil {
				return slices.Sorted(maps.Keys(key)), true
			} else if strings.HasPrefix(step, "v:") {
				return nil, true
			}
		}
	}
	// A list that nobody owns has come from admission, or is older than the record.
	lacksName := func(item any) bool {
		o, _ := item.(fields)
		return o["name"] == nil
	}
	return listKey{"name"}, !o.isAtomic() && len(items) > 0 && !slices.ContainsFunc(items, lacksName)
}

// of returns an item's step in a FieldsV1 tree.
func (k listKey) of(item any) string {
	if len(k) == 0 {
		encoded, _ := json.Marshal(item)
		return "v:" + string(encoded)
	}
	o, _ := item.(fields)
	key := fields{}
	for _, name := range k {
		if key[name] = o[name]; name == "protocol" && o[name] == nil {
			key[name] = string(corev1.ProtocolTCP)
		}
	}
	encoded, _ := json.Marshal(key)
	return "k:" + string(encoded)
}

// index returns the first item with each key.
func (k listKey) index(list any) map[string]any {
	items, _ := list.([]any)
	index := make(map[string]any, len(items))
	for _, item := range slices.Backward(items) {
		index[k.of(item)] = item
	}
	return index
}

// removeDropped returns a live value without what the deployer has set and the manifest no longer has. It may change the value.
func (o ownership) removeDropped(live, wanted any) any {
	switch live := live.(type) {
	case fields:
		wanted, _ := wanted.(fields)
		for name, value := range live {
			switch owners := o.field(name, value); {
			case owners.isAtomic() && wanted[name] != nil:
			case wanted[name] != nil:
				live[name] = owners.removeDropped(value, wanted[name])
			case !owners.wasApplied():
			case owners.isPatchedToNull():
				delete(live, name)
			case isComposite(value) && (len(owners.others) > 0 || isFilledByAdmission(name, value)):
				// What others have added to it stays, such as their labels.
				if live[name] = owners.removeDropped(value, nil); isEmpty(live[name]) {
					delete(live, name)
				}
			case owners.isDroppable():
				delete(live, name)
			}
		}
	case []any:
		key, merges := o.listKey(live)
		if !merges && wanted == nil && o.isDroppable() {
			return nil
		} else if !merges {
			return live
		}
		wanted, applied, defaults := key.index(wanted), key.index(o.lastApplied), key.index(o.defaults)
		return slices.DeleteFunc(live, func(item any) bool {
			step := key.of(item)
			owners := o.at(step, applied[step], defaults[step])
			if wanted[step] != nil {
				owners.removeDropped(item, wanted[step])
			}
			return wanted[step] == nil && owners.isDroppable()
		})
	}
	return live
}

func isComposite(value any) bool {
	kind := reflect.ValueOf(value).Kind()
	return kind == reflect.Map || kind == reflect.Slice
}

// overlay returns a live value with the manifest's laid over it. A null in the manifest removes a field. It may change the value.
func (o ownership) overlay(live, wanted any) any {
	switch wanted := wanted.(type) {
	case fields:
		merged, _ := live.(fields)
		if merged == nil || o.isAtomic() {
			merged = fields{}
		}
		for name, value := range wanted {
			if value == nil {
				delete(merged, name)
			} else {
				merged[name] = o.field(name, merged[name]).overlay(merged[name], value)
			}
		}
		return merged
	case []any:
		live, _ := live.([]any)
		if key, merges := o.listKey(live); merges {
			return o.overlayItems(key, live, wanted)
		}
	}
	return wanted
}

// overlayItems has the manifest's items in its order. Each other item stays behind the one that it followed.
func (o ownership) overlayItems(key listKey, live, wanted []any) []any {
	liveItems, wantedItems := key.index(live), key.index(wanted)
	followers, previous := map[string][]any{}, ""
	for _, item := range live {
		if step := key.of(item); wantedItems[step] != nil {
			previous = step
		} else {
			followers[previous] = append(followers[previous], item)
		}
	}
	merged := append([]any{}, followers[""]...)
	for _, item := range wanted {
		step := key.of(item)
		merged = append(append(merged, o.at(step, nil, nil).overlay(liveItems[step], item)), followers[step]...)
		// A manifest may repeat a key, as that of a variable.
		delete(liveItems, step)
		delete(followers, step)
	}
	return merged
}
