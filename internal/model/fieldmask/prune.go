package fieldmask

import "github.com/tidwall/gjson"

// AppendPruned appends the selected part of text, which must be valid JSON. A string becomes empty if only its type is selected.
func (m *Mask) AppendPruned(pruned []byte, text string) []byte {
	return m.appendPruned(pruned, gjson.Parse(text))
}

func (m *Mask) appendPruned(pruned []byte, value gjson.Result) []byte {
	switch {
	case m.All, m.List && value.IsArray():
	case value.IsObject():
		return m.appendMembers(pruned, value, '{', '}')
	case value.IsArray():
		return m.appendMembers(pruned, value, '[', ']')
	case value.Type == gjson.String && !m.Scalar:
		return append(pruned, `""`...)
	}
	return append(pruned, value.Raw...)
}

func (m *Mask) appendMembers(pruned []byte, value gjson.Result, open, end byte) []byte {
	pruned = append(pruned, open)
	start := len(pruned)
	value.ForEach(func(name, member gjson.Result) bool {
		child := m.Items
		if open == '{' {
			child = m.Field(name.Str)
		}
		if child == nil {
			return open == '{' && len(m.Fields) > 0
		}
		if len(pruned) > start {
			pruned = append(pruned, ',')
		}
		if open == '{' {
			pruned = append(append(pruned, name.Raw...), ':')
		}
		pruned = child.appendPruned(pruned, member)
		return true
	})
	return append(pruned, end)
}
