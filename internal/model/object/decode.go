package object

import (
	"strconv"

	"github.com/tidwall/gjson"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kjson "sigs.k8s.io/json"

	"github.com/shardkeeper/shardkeeper/internal/model/jsonscan"
)

// maxFastDepth leaves deeper objects to Kubernetes' decoder, which has a limit of its own.
const maxFastDepth = 100

// Decode parses the body as client-go does, so integers become int64. Kubernetes' decoder is several times slower,
// and is used only for what is unusual: errors, other numbers and deep nesting.
func (r Raw) Decode() (*unstructured.Unstructured, error) {
	if gjson.ValidBytes(r.Body) {
		value, _, ok := decodeValue(r.Body, jsonscan.Space(r.Body, 0), 0)
		if fields, isObject := value.(map[string]any); ok && isObject {
			return &unstructured.Unstructured{Object: fields}, nil
		}
	}
	decoded := &unstructured.Unstructured{}
	if err := kjson.UnmarshalCaseSensitivePreserveInts(r.Body, &decoded.Object); err != nil {
		return nil, err
	}
	return decoded, nil
}

// decodeValue returns the value at an offset, and the offset after it.
func decodeValue(text []byte, start, depth int) (value any, end int, ok bool) {
	switch {
	case depth > maxFastDepth:
		return nil, 0, false
	case text[start] == '{':
		return decodeObject(text, start, depth)
	case text[start] == '[':
		return decodeList(text, start, depth)
	}
	end = jsonscan.Skip(text, start)
	switch text[start] {
	case '"':
		return string(jsonscan.Unquote(text[start:end])), end, true
	case 't', 'f':
		return text[start] == 't', end, true
	case 'n':
		return nil, end, true
	}
	number, err := strconv.ParseInt(string(text[start:end]), 10, 64)
	return number, end, err == nil
}

func decodeObject(text []byte, start, depth int) (value any, i int, ok bool) {
	fields, more := map[string]any{}, false
	for i, more = jsonscan.Next(text, start+1); more; i, more = jsonscan.Next(text, i) {
		var name []byte
		name, i = jsonscan.Name(text, i)
		if value, i, ok = decodeValue(text, i, depth+1); !ok {
			return nil, 0, false
		}
		fields[string(jsonscan.Unquote(name))] = value
	}
	return fields, i, true
}

func decodeList(text []byte, start, depth int) (value any, i int, ok bool) {
	items, more := []any{}, false
	for i, more = jsonscan.Next(text, start+1); more; i, more = jsonscan.Next(text, i) {
		if value, i, ok = decodeValue(text, i, depth+1); !ok {
			return nil, 0, false
		}
		items = append(items, value)
	}
	return items, i, true
}
