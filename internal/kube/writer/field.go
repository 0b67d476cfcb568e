package writer

import (
	"encoding/json"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// Field is the path to a field, with spaces between its steps: "status totalViolations".
type Field string

// Annotation is the field of an annotation.
func Annotation(name string) Field { return Field("metadata annotations " + name) }

// Label is the field of a label.
func Label(name string) Field { return Field("metadata labels " + name) }

func (f Field) steps() []string { return strings.Split(string(f), " ") }

// in finds the field in a document whose keys have a prefix.
func (f Field) in(document gjson.Result, prefix string) gjson.Result {
	for _, step := range f.steps() {
		document = document.Get(gjson.Escape(prefix + step))
	}
	return document
}

// Value is the content of a field. The zero Value stands for its absence.
type Value struct {
	encoded json.RawMessage
	digest  object.Digest
}

// ValueOf encodes something that JSON can hold. A list or scalar replaces what its
// field holds, while a map is merged with it. Nil is absent.
func ValueOf[T any](content T) Value {
	encoded, _ := json.Marshal(content)
	return canonical(string(encoded))
}

// canonical spells equal values alike, whoever has encoded them.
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

// Equal reports whether two values have the same content.
func (v Value) Equal(other Value) bool { return v.digest == other.digest }

// Observed is what a Writer needs to know of one version of an object, which is little
// however large that is. The zero value stands for an object that does not exist.
type Observed struct {
	uid, resourceVersion string
	fields               map[Field]observedField
}

type observedField struct {
	digest  object.Digest
	manager string
}

// Observe reads an object's JSON. The fields must include all that its goals name.
func Observe(body []byte, fields ...Field) Observed {
	document := gjson.ParseBytes(body)
	metadata := document.Get("metadata")
	// Copies, so that nothing keeps the whole text in memory.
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

// Exists is false for the zero value.
func (o Observed) Exists() bool { return o.resourceVersion != "" }

// Holds reports whether a field has a value.
func (o Observed) Holds(field Field, value Value) bool { return o.fields[field].digest == value.digest }

// ManagerOf returns the field manager that has last set a field, if the server says.
func (o Observed) ManagerOf(field Field) string { return o.fields[field].manager }

// tree is an object, or a merge patch, in the making. Its values are trees or JSON.
type tree map[string]any

// set makes a zero value null, which a merge patch takes for a removal.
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
