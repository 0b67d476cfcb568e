package policy

import (
	"encoding/json"
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardkeeper/shardkeeper/internal/model/fieldmask"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy/analysis"
)

// regoReview returns input.review, or as much of it as a shortcut says is read.
func (r *Review) regoReview(s *shortcut) *ast.Term {
	if s != nil && !s.Results.All {
		return r.auditTerm(s.Results)
	}
	if r.forRego == nil && r.isAdmission {
		r.forRego = r.admissionTerm()
	} else if r.forRego == nil {
		r.forRego = r.auditTerm(fieldmask.Everything())
	}
	return r.forRego
}

// fixedFields returns those that all audit reviews of a kind share.
func fixedFields(kind object.Kind) [][2]*ast.Term {
	field := func(name string, value *ast.Term) [2]*ast.Term { return ast.Item(ast.InternedTerm(name), value) }
	text := func(name, value string) [2]*ast.Term { return field(name, ast.InternedTerm(value)) }
	return [][2]*ast.Term{
		field("kind", ast.ObjectTerm(text("group", kind.Group), text("version", kind.Version), text("kind", kind.Kind))),
		field("resource", ast.ObjectTerm(text("group", ""), text("version", ""), text("resource", ""))),
		text("uid", ""), text("operation", ""), field("userInfo", ast.ObjectTerm()), field("oldObject", ast.NullTerm()), field("options", ast.NullTerm()),
	}
}

func (r *Review) auditTerm(read *fieldmask.Mask) *ast.Term {
	if r.fixed == nil {
		r.fixed = slices.Clip(fixedFields(r.kind()))
	}
	fields := append(r.fixed, ast.Item(ast.InternedTerm(analysis.NamespaceObject), r.namespaceTerm())) //nolint:gocritic // r.fixed is clipped.
	for _, name := range []string{analysis.Name, analysis.Namespace, analysis.Object} {
		if value, found := r.varying()[name]; found {
			fields = append(fields, ast.Item(ast.InternedTerm(name), objectTerm(read.Field(name), value)))
		}
	}
	return ast.ObjectTerm(fields...)
}

func (r *Review) namespaceTerm() *ast.Term {
	if namespace := r.visibleNamespace(); namespace != nil {
		return namespace.forRego()
	}
	return ast.InternedEmptyObject
}

func (r *Review) admissionTerm() *ast.Term {
	// The request's own encoding says which fields are absent and which are empty.
	var fields map[string]any
	encoded, _ := json.Marshal(&r.request)
	_ = json.Unmarshal(encoded, &fields)
	for name, o := range map[string]*unstructured.Unstructured{"object": r.object, "oldObject": r.oldObject, "options": r.options} {
		if o != nil {
			fields[name] = o.Object
		}
	}
	fields[analysis.NamespaceObject] = r.namespaceTerm()
	return objectTerm(fieldmask.Everything(), fields)
}

// objectTerm converts what is read of a JSON value from an object. Gatekeeper passes an
// object's numbers through float64, which shows in messages: a million prints as 1e+06.
func objectTerm(read *fieldmask.Mask, value any) *ast.Term {
	switch value := value.(type) {
	case *ast.Term:
		return value
	case string:
		return ast.InternedTerm(value)
	case bool:
		return ast.InternedTerm(value)
	case int64:
		if -1e6 < value && value < 1e6 {
			return ast.InternedTerm(int(value))
		}
		return ast.FloatNumberTerm(float64(value))
	case float64:
		return ast.FloatNumberTerm(value)
	case []any:
		if read = read.Item(); read == nil {
			return ast.InternedEmptyArray
		}
		items := make([]*ast.Term, len(value))
		for i, item := range value {
			items[i] = objectTerm(read, item)
		}
		return ast.ArrayTerm(items...)
	case map[string]any:
		fields := make([][2]*ast.Term, 0, 8)
		for name, field := range value {
			if place := read.Field(name); place != nil {
				fields = append(fields, ast.Item(ast.InternedTerm(name), objectTerm(place, field)))
			}
		}
		if len(fields) == 0 {
			return ast.InternedEmptyObject
		}
		return ast.ObjectTerm(fields...)
	}
	return ast.NullTerm()
}
