package inventory

import (
	"github.com/open-policy-agent/opa/v1/ast"

	"github.com/shardkeeper/shardkeeper/internal/model/fieldmask"
)

// ToTerm converts the masked part of an object, or of a decoded JSON value within one, to OPA's types.
// Gatekeeper passes an object's numbers through float64, and messages show that: a million prints as 1e+06.
func ToTerm(mask *fieldmask.Mask, value any) *ast.Term {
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
		itemMask := mask.Item()
		if itemMask == nil {
			return ast.InternedEmptyArray
		}
		items := make([]*ast.Term, len(value))
		for i, item := range value {
			items[i] = ToTerm(itemMask, item)
		}
		return ast.ArrayTerm(items...)
	case map[string]any:
		fields := make([][2]*ast.Term, 0, 8)
		for name, field := range value {
			if fieldMask := mask.Field(name); fieldMask != nil {
				fields = append(fields, ast.Item(ast.InternedTerm(name), ToTerm(fieldMask, field)))
			}
		}
		if len(fields) == 0 {
			return ast.InternedEmptyObject
		}
		return ast.ObjectTerm(fields...)
	}
	return ast.NullTerm()
}
