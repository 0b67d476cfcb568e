package externaldata

import (
	"encoding/json"
	"time"
)

// itemBytes is about what an item or a cache entry takes besides its text.
const itemBytes = 128

// answer is what a provider has said about some keys, or the failure to ask it. It does not change once it is cached.
type answer struct {
	// items is nil if there was no response that could be read.
	items       []item
	status      int
	systemError string
	received    time.Time

	// failure is empty for a success. Unlike systemError it is in our own words, and may be logged.
	failure string
	// unreachable means that no whole response came. overloaded means that a request with fewer keys may succeed.
	unreachable, overloaded bool
}

type item struct {
	key   string
	value json.RawMessage
	err   string
}

func (a *answer) bytes() int {
	bytes := itemBytes + len(a.systemError)
	for _, i := range a.items {
		bytes += itemBytes + len(i.key) + len(i.value) + len(i.err)
	}
	return bytes
}

// regoValue returns the result of external_data as JSON. The two lists are null if there was no response.
func (a *answer) regoValue() ([]byte, error) {
	value := struct {
		Responses   [][2]any `json:"responses"`
		Errors      [][2]any `json:"errors"`
		StatusCode  int      `json:"status_code"`
		SystemError string   `json:"system_error"`
	}{StatusCode: a.status, SystemError: a.systemError}
	if a.items != nil {
		value.Responses, value.Errors = [][2]any{}, [][2]any{}
	}
	for _, i := range a.items {
		if i.err == "" {
			value.Responses = append(value.Responses, [2]any{i.key, i.value})
		} else {
			value.Errors = append(value.Errors, [2]any{i.key, i.err})
		}
	}
	return json.Marshal(value)
}

// byKey divides a successful answer among the keys that were asked for. It leaves out a key that has no item, or several.
// If an item is for another key, as from a provider that rewrites them, it could belong to any, and nothing is returned.
func (a *answer) byKey(asked []string) map[string]*answer {
	items := make(map[string][]item, len(asked))
	for _, key := range asked {
		items[key] = nil
	}
	for _, i := range a.items {
		if _, known := items[i.key]; !known {
			return nil
		}
		items[i.key] = append(items[i.key], i)
	}
	divided := map[string]*answer{}
	for key, own := range items {
		if len(own) == 1 && a.failure == "" {
			divided[key] = &answer{items: own, status: a.status, received: a.received}
		}
	}
	return divided
}
