package writer

import (
	"maps"
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// Target identifies an object.
type Target struct {
	Type     Type
	Resource object.Resource
	object.Key
}

func (t Target) String() string { return t.Resource.Kind.Kind + "/" + t.Key.String() }

// Desired is what some fields of an object should hold. Other fields are left alone.
type Desired struct {
	Target
	// Subresource is empty, or "status".
	Subresource string
	Values      map[Field]Value
	// Create allows creating the object if it does not exist.
	Create bool
	// InputsHash is set if other Shardkeeper processes write the same fields and may disagree. It is a digest of what the
	// values were derived from. They are written once for each InputsHash, and not repaired if such a peer changes them.
	InputsHash object.Digest
}

func (d Desired) fields() []Field { return slices.Sorted(maps.Keys(d.Values)) }

func (d Desired) createRequest() Request {
	body := tree{}
	for field, value := range d.Values {
		if !value.IsZero() {
			body.set(field, value)
		}
	}
	body.set("apiVersion", ValueOf(d.Resource.APIVersion()))
	body.set("kind", ValueOf(d.Resource.Kind.Kind))
	body.set("metadata name", ValueOf(d.Name))
	body.set(Label(OwnerLabel), ValueOf(Manager))
	return Request{Verb: Create, Target: d.Target, Body: body.encode()}
}

// applyRequest patches the given fields, or creates the object with all desired fields.
func (d Desired) applyRequest(observed Observed, fields []Field) Request {
	if !observed.Exists() {
		return d.createRequest()
	}
	body := tree{}
	for _, field := range fields {
		body.set(field, d.Values[field])
	}
	body.set("metadata resourceVersion", ValueOf(observed.resourceVersion))
	return Request{Verb: Patch, Target: d.Target, Subresource: d.Subresource, Body: body.encode()}
}

func (t Target) deleteRequest(observed Observed) Request {
	body := tree{}
	body.set("preconditions resourceVersion", ValueOf(observed.resourceVersion))
	return Request{Verb: Delete, Target: t, Body: body.encode()}
}
