package policy

import (
	"encoding/json"

	"github.com/open-policy-agent/opa/v1/ast"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// regoReview returns input.review.
func (r *Review) regoReview() *ast.Term {
	if r.forRego != nil {
		return r.forRego
	}
	// The request's own encoding says which fields are absent and which are empty.
	var fields map[string]any
	encoded, _ := json.Marshal(&r.request)
	_ = json.Unmarshal(encoded, &fields)
	for name, o := range map[string]*unstructured.Unstructured{"object": r.object, "oldObject": r.oldObject, "options": r.options} {
		if o != nil {
			fields[name] = o.Object
		}
	}
	fields["namespaceObject"] = ast.ObjectTerm()
	if namespace := r.visibleNamespace(); namespace != nil {
		fields["namespaceObject"] = namespace.forRego()
	}
	r.forRego = objectTerm(fields)
	return r.forRego
}

// objectTerm converts a JSON value from an object. Gatekeeper passes an object's
// numbers through float64, which shows in messages: a million prints as 1e+06.
func objectTerm(value any) *ast.Term {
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
		items := make([]*ast.Term, len(value))
		for i, item := range value {
			items[i] = objectTerm(item)
		}
		return ast.ArrayTerm(items...)
	case map[string]any:
		fields := make([][2]*ast.Term, 0, len(value))
		for name, field := range value {
			fields = append(fields, ast.Item(ast.InternedTerm(name), objectTerm(field)))
		}
		return ast.ObjectTerm(fields...)
	}
	return ast.NullTerm()
}
