package object

import (
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kjson "sigs.k8s.io/json"
)

// maxFastDepth bounds the work on deeply nested objects, since gjson scans a value once for each level above it.
const maxFastDepth = 16

// Decode parses the body as client-go does, so integers become int64. Kubernetes' decoder is slower than gjson,
// and is used only for what is unusual: errors, other numbers and deep nesting.
func (r Raw) Decode() (*unstructured.Unstructured, error) {
	if root := gjson.ParseBytes(r.Body); root.IsObject() && gjson.ValidBytes(r.Body) {
		if fields, ok := decodeObject(root, 0); ok {
			return &unstructured.Unstructured{Object: fields}, nil
		}
	}
	decoded := &unstructured.Unstructured{}
	if err := kjson.UnmarshalCaseSensitivePreserveInts(r.Body, &decoded.Object); err != nil {
		return nil, err
	}
	return decoded, nil
}

func decodeObject(value gjson.Result, depth int) (fields map[string]any, ok bool) {
	fields, ok = map[string]any{}, true
	for name, field := range value.ForEach {
		if fields[name.Str], ok = decodeValue(field, depth+1); !ok {
			break
		}
	}
	return fields, ok
}

func decodeValue(value gjson.Result, depth int) (decoded any, ok bool) {
	switch {
	case value.Type == gjson.String:
		// A substring that a finding keeps would keep the whole body in memory.
		return strings.Clone(value.Str), true
	case value.Type == gjson.Number:
		number, err := strconv.ParseInt(value.Raw, 10, 64)
		return number, err == nil
	case value.Type != gjson.JSON:
		return value.Value(), true
	case depth > maxFastDepth:
		return nil, false
	case value.IsObject():
		return decodeObject(value, depth)
	}
	items := []any{}
	for _, item := range value.ForEach {
		if decoded, ok = decodeValue(item, depth+1); !ok {
			return nil, false
		}
		items = append(items, decoded)
	}
	return items, true
}
