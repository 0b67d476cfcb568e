package object

import (
	"cmp"

	"github.com/valyala/fastjson"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"
)

// parsers is a cache that holds nothing of use between calls.
var parsers fastjson.ParserPool //nolint:gochecknoglobals // As sync.Pool is meant to be used.

// Decode parses the body. Whole numbers become int64, as in client-go, whose decoder
// takes three times as long and so has the last word only on what is unusual.
func (r Raw) Decode() (*unstructured.Unstructured, error) {
	parser := parsers.Get()
	defer parsers.Put(parser)
	if parsed, err := parser.ParseBytes(r.Body); err == nil {
		if fields, isObject := convert(parsed, &err).(map[string]any); isObject && err == nil {
			return &unstructured.Unstructured{Object: fields}, nil
		}
	}
	decoded := &unstructured.Unstructured{}
	if err := json.Unmarshal(r.Body, &decoded.Object); err != nil {
		return nil, err
	}
	return decoded, nil
}

func convert(value *fastjson.Value, firstErr *error) any {
	switch value.Type() {
	case fastjson.TypeObject:
		fields := make(map[string]any, value.GetObject().Len())
		value.GetObject().Visit(func(name []byte, field *fastjson.Value) { fields[string(name)] = convert(field, firstErr) })
		return fields
	case fastjson.TypeArray:
		items := make([]any, len(value.GetArray()))
		for i, item := range value.GetArray() {
			items[i] = convert(item, firstErr)
		}
		return items
	case fastjson.TypeString:
		return string(value.GetStringBytes())
	case fastjson.TypeNumber:
		number, err := value.Int64()
		*firstErr = cmp.Or(*firstErr, err)
		return number
	case fastjson.TypeNull:
		return nil
	default:
		return value.GetBool()
	}
}
