package rego

import (
	"encoding/json"
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardkeeper/shardkeeper/internal/model/fieldmask"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy/engine"
	"github.com/shardkeeper/shardkeeper/internal/policy/inventory"
)

// convertedInput holds the parts of input.review that all constraints share. Each is built on first use.
type convertedInput struct {
	fixed    [][2]*ast.Term
	unmasked *ast.Term
}

// reviewTerm returns input.review. Unless reads is nil, it converts only the fields that are read.
func reviewTerm(input *engine.Input, reads *engine.Reads) *ast.Term {
	converted := engine.Convert(&input.Conversions, func() *convertedInput { return &convertedInput{} })
	switch {
	case reads != nil && !reads.Results.All:
		return converted.auditTerm(input, reads.Results)
	case converted.unmasked != nil:
	case input.Admission:
		converted.unmasked = admissionTerm(input)
	default:
		converted.unmasked = converted.auditTerm(input, fieldmask.Everything())
	}
	return converted.unmasked
}

func field(name string, value *ast.Term) [2]*ast.Term { return ast.Item(ast.InternedTerm(name), value) }

// fixedFields returns the fields of input.review that are the same in all audits of a kind.
func fixedFields(kind object.Kind) [][2]*ast.Term {
	text := func(name, value string) [2]*ast.Term { return field(name, ast.InternedTerm(value)) }
	return [][2]*ast.Term{
		field("kind", ast.ObjectTerm(text("group", kind.Group), text("version", kind.Version), text("kind", kind.Kind))),
		field("resource", ast.ObjectTerm(text("group", ""), text("version", ""), text("resource", ""))),
		text("uid", ""), text("operation", ""),
		field("userInfo", ast.ObjectTerm()), field("oldObject", ast.NullTerm()), field("options", ast.NullTerm()),
	}
}

func (c *convertedInput) auditTerm(input *engine.Input, mask *fieldmask.Mask) *ast.Term {
	if c.fixed == nil {
		c.fixed = fixedFields(input.Kind())
	}
	fields := append(slices.Clip(c.fixed), field(engine.FieldNamespaceObject, namespaceTerm(input)))
	for _, name := range []string{engine.FieldName, engine.FieldNamespace, engine.FieldObject} {
		if value, found := input.Fields()[name]; found {
			fields = append(fields, field(name, inventory.ToTerm(mask.Field(name), value)))
		}
	}
	return ast.ObjectTerm(fields...)
}

func namespaceTerm(input *engine.Input) *ast.Term {
	namespace := input.VisibleNamespace()
	if namespace == nil {
		return ast.InternedEmptyObject
	}
	return engine.Convert(&namespace.Conversions, func() *ast.Term { return inventory.ToTerm(fieldmask.Everything(), namespace.Object) })
}

func admissionTerm(input *engine.Input) *ast.Term {
	// The request's JSON encoding decides which fields are absent and which are empty.
	var fields map[string]any
	encoded, _ := json.Marshal(&input.Request)
	_ = json.Unmarshal(encoded, &fields)
	embedded := map[string]*unstructured.Unstructured{"object": input.Object, "oldObject": input.OldObject, "options": input.Options}
	for name, o := range embedded {
		if o != nil {
			fields[name] = o.Object
		}
	}
	fields[engine.FieldNamespaceObject] = namespaceTerm(input)
	return inventory.ToTerm(fieldmask.Everything(), fields)
}
