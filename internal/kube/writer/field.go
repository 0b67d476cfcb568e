package writer

import (
	"encoding/json"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// Field is the path to a field, with spaces between its segments, as in "status totalViolations".
type Field string

// Annotation is the field of an annotation.
func Annotation(name string) Field { return Field("metadata annotations " + name) }

// Label is the field of a label.
func Label(name string) Field { return Field("metadata labels " + name) }

func (f Field) steps() []string { return strings.Split(string(f), " ") }

// in looks the field up in a document whose keys all have a prefix, as those in managedFields have.
func (f Field) in(document gjson.Result, prefix string) gjson.Result {
	for _, step := range f.steps() {
		document = document.Get(gjson.Escape(prefix + step))
	}
	return document
}

// Value is the content of a field. The zero Value means that the field is absent.
type Value struct {
	encoded json.RawMessage
	digest  object.Digest
}

// ValueOf encodes content as JSON. When it is written, a list or a scalar replaces the field, and a map is merged into it.
// Nil gives the zero Value.
func ValueOf[T any](content T) Value {
	encoded, _ := json.Marshal(content)
	return canonical(string(encoded))
}

// canonical re-encodes JSON, so that equal values have equal digests whoever encoded them.
func canonical(text string) Value {
	var decoded any
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	if decoder.Decode(&decoded) != nil || decoded == nil {
		return Value{}
	}
	encoded, _ := json.Marshal(decoded)
	return Value{encoded: encoded, digest: object.Sum(encoded)}
}

// IsZero reports whether the value stands for an absent field.
func (v Value) IsZero() bool { return v.digest == "" }

// Equal reports whether two values have the same content.
func (v Value) Equal(other Value) bool { return v.digest == other.digest }

// Observed is what a Writer needs to know about one version of an object. It holds digests, so it is small however
// large the object is. The zero value means that the object does not exist.
type Observed struct {
	uid, resourceVersion string
	fields               map[Field]observedField
}

type observedField struct {
	digest  object.Digest
	manager string
}

// Observe reads an object's JSON. fields must include every field of the object's Desired.
func Observe(body []byte, fields ...Field) Observed {
	document := gjson.ParseBytes(body)
	metadata := document.Get("metadata")
	// The strings are copied, so that they do not keep the whole object in memory.
	observed := Observed{
		uid: strings.Clone(metadata.Get("uid").Str), resourceVersion: strings.Clone(metadata.Get("resourceVersion").Str),
		fields: make(map[Field]observedField, len(fields)),
	}
	managers := metadata.Get("managedFields").Array()
	for _, field := range fields {
		found := observedField{digest: canonical(field.in(document, "").Raw).digest}
		for _, entry := range managers {
			if (found.manager == "" || found.manager == Manager) && field.in(entry.Get("fieldsV1"), "f:").Exists() {
				found.manager = strings.Clone(entry.Get("manager").Str)
			}
		}
		observed.fields[field] = found
	}
	return observed
}

// Exists reports whether the object exists.
func (o Observed) Exists() bool { return o.resourceVersion != "" }

// Holds reports whether a field holds the given value.
func (o Observed) Holds(field Field, value Value) bool { return o.fields[field].digest == value.digest }

// ManagerOf returns a field's manager, or an empty string. If there are several, it prefers one other than Manager.
func (o Observed) ManagerOf(field Field) string { return o.fields[field].manager }

// tree is an object or a merge patch under construction. Its values are trees or json.RawMessages.
type tree map[string]any

// set writes a zero Value as null, which removes the field in a merge patch.
func (t tree) set(field Field, value Value) {
	steps := field.steps()
	for _, step := range steps[:len(steps)-1] {
		below, found := t[step].(tree)
		if !found {
			below = tree{}
			t[step] = below
		}
		t = below
	}
	t[steps[len(steps)-1]] = value.encoded
}

func (t tree) encode() []byte {
	encoded, _ := json.Marshal(t)
	return encoded
}
