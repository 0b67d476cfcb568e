package writer

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// Target names an object.
type Target struct {
	Type     Type
	Resource object.Resource
	object.Key
}

func (t Target) String() string { return t.Resource.Kind.Kind + "/" + t.Key.String() }

// Goal is what some fields of an object should hold. Those that it does not name are left alone.
type Goal struct {
	Target
	// Subresource is empty, or "status".
	Subresource string
	Values      map[Field]Value
	// Create makes the object if it does not exist.
	Create bool
	// Opinion is set where other Shardkeeper processes write the same fields, and may
	// disagree. It stands for what the values are derived from. Each opinion is stated
	// once, and then left to be contradicted by them.
	Opinion object.Digest
}

func (g Goal) fields() []Field { return slices.Sorted(maps.Keys(g.Values)) }

func (g Goal) creation() Request {
	body := tree{}
	for field, value := range g.Values {
		if value.digest != "" {
			body.set(field, value)
		}
	}
	body.set("apiVersion", ValueOf(g.Resource.APIVersion()))
	body.set("kind", ValueOf(g.Resource.Kind.Kind))
	body.set("metadata name", ValueOf(g.Name))
	body.set(Label(OwnerLabel), ValueOf(Manager))
	encoded, _ := json.Marshal(body)
	return Request{Verb: Create, Target: g.Target, Body: encoded}
}

// request writes some of the fields, or creates the object with all of them.
func (g Goal) request(seen Seen, fields []Field) Request {
	if !seen.Exists() {
		return g.creation()
	}
	body := tree{}
	for _, field := range fields {
		body.set(field, g.Values[field])
	}
	body.set("metadata resourceVersion", ValueOf(seen.version))
	encoded, _ := json.Marshal(body)
	return Request{Verb: Patch, Target: g.Target, Subresource: g.Subresource, Body: encoded}
}

func (t Target) deletion(seen Seen) Request {
	body := tree{}
	body.set("preconditions resourceVersion", ValueOf(seen.version))
	encoded, _ := json.Marshal(body)
	return Request{Verb: Delete, Target: t, Body: encoded}
}
