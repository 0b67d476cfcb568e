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

// Desired is what some fields of an object should hold. Those that it does not name are left alone.
type Desired struct {
	Target
	// Subresource is empty, or "status".
	Subresource string
	Values      map[Field]Value
	// Create makes the object if it does not exist.
	Create bool
	// InputsHash is set where other Shardkeeper processes write the same fields, and may
	// disagree. It stands for what the values are derived from. Each opinion is stated
	// once, and then left to be contradicted by them.
	InputsHash object.Digest
}

func (d Desired) fields() []Field { return slices.Sorted(maps.Keys(d.Values)) }

func (d Desired) createRequest() Request {
	body := tree{}
	for field, value := range d.Values {
		if value.digest != "" {
			body.set(field, value)
		}
	}
	body.set("apiVersion", ValueOf(d.Resource.APIVersion()))
	body.set("kind", ValueOf(d.Resource.Kind.Kind))
	body.set("metadata name", ValueOf(d.Name))
	body.set(Label(OwnerLabel), ValueOf(Manager))
	encoded, _ := json.Marshal(body)
	return Request{Verb: Create, Target: d.Target, Body: encoded}
}

// applyRequest writes some of the fields, or creates the object with all of them.
func (d Desired) applyRequest(observed Observed, fields []Field) Request {
	if !observed.Exists() {
		return d.createRequest()
	}
	body := tree{}
	for _, field := range fields {
		body.set(field, d.Values[field])
	}
	body.set("metadata resourceVersion", ValueOf(observed.resourceVersion))
	encoded, _ := json.Marshal(body)
	return Request{Verb: Patch, Target: d.Target, Subresource: d.Subresource, Body: encoded}
}

func (t Target) deleteRequest(observed Observed) Request {
	body := tree{}
	body.set("preconditions resourceVersion", ValueOf(observed.resourceVersion))
	encoded, _ := json.Marshal(body)
	return Request{Verb: Delete, Target: t, Body: encoded}
}
