package fieldmask

import (
	"encoding/binary"
	"math"
	"slices"
)

// AppendKey appends an unambiguous encoding of the selected part of a decoded JSON value.
func (m *Mask) AppendKey(key []byte, value any) []byte {
	content := m.All || m.Scalar
	switch value := value.(type) {
	case map[string]any:
		return m.appendObject(append(key, '{'), value)
	case []any:
		key = append(key, '[')
		if items := m.Item(); items != nil {
			for _, item := range value {
				key = items.AppendKey(key, item)
			}
		}
		return append(key, ']')
	case string:
		return m.appendString(key, value)
	case int64:
		key = append(key, 'i')
		if content {
			key = binary.AppendVarint(key, value)
		}
	case float64:
		key = append(key, 'n')
		if content {
			key = binary.BigEndian.AppendUint64(key, math.Float64bits(value))
		}
	case bool:
		if value {
			return append(key, 't')
		}
		return append(key, 'f')
	default:
		return append(key, '0')
	}
	return key
}

func (m *Mask) appendObject(key []byte, fields map[string]any) []byte {
	if !m.All && m.Items == nil {
		for _, field := range m.Fields {
			if value, found := fields[field.Name]; found {
				key = field.AppendKey(key, value)
			} else {
				key = append(key, '-')
			}
		}
		return key
	}
	names := make([]string, 0, 16)
	for name := range fields {
		names = append(names, name)
	}
	slices.Sort(names)
	for _, name := range names {
		key = m.Field(name).AppendKey(appendText(append(key, ':'), name), fields[name])
	}
	return append(key, '}')
}

func appendText(key []byte, text string) []byte {
	return append(binary.AppendUvarint(key, uint64(len(text))), text...)
}
