package fieldmask

import "github.com/shardkeeper/shardkeeper/internal/model/jsonscan"

// AppendPruned appends the selected part of text, which must be valid JSON. A string becomes empty if only its type is selected.
func (m *Mask) AppendPruned(pruned, text []byte) []byte {
	pruned, _ = m.AppendPrunedAt(pruned, text, jsonscan.Space(text, 0))
	return pruned
}

// AppendPrunedAt is AppendPruned for the value at an offset. It also returns the offset after that value.
func (m *Mask) AppendPrunedAt(pruned, text []byte, start int) (_ []byte, end int) {
	switch first := text[start]; {
	case m.All, m.List && first == '[':
	case first == '{':
		return m.appendFields(pruned, text, start)
	case first == '[':
		return m.appendItems(pruned, text, start)
	case first == '"' && !m.needsText():
		return append(pruned, `""`...), jsonscan.Skip(text, start)
	}
	end = jsonscan.Skip(text, start)
	return append(pruned, text[start:end]...), end
}

func (m *Mask) appendFields(pruned, text []byte, start int) ([]byte, int) {
	pruned = append(pruned, '{')
	empty := len(pruned)
	i, more := jsonscan.Next(text, start+1)
	for ; more; i, more = jsonscan.Next(text, i) {
		var name []byte
		name, i = jsonscan.Name(text, i)
		child := m.fieldNamed(jsonscan.Unquote(name))
		if child == nil {
			i = jsonscan.Skip(text, i)
			continue
		}
		if len(pruned) > empty {
			pruned = append(pruned, ',')
		}
		pruned, i = child.AppendPrunedAt(append(append(pruned, name...), ':'), text, i)
	}
	return append(pruned, '}'), i
}

// fieldNamed is Field without a copy of the name. Most masks have so few fields that comparing lengths beats a binary search.
func (m *Mask) fieldNamed(name []byte) *Mask {
	if len(m.Fields) > maxScannedFields {
		return m.Field(string(name))
	}
	for i := range m.Fields {
		if m.Fields[i].Name == string(name) {
			return m.Fields[i].Mask
		}
	}
	return m.Items
}

const maxScannedFields = 32

func (m *Mask) appendItems(pruned, text []byte, start int) ([]byte, int) {
	if m.Items == nil {
		return append(pruned, "[]"...), jsonscan.Skip(text, start)
	}
	pruned = append(pruned, '[')
	empty := len(pruned)
	i, more := jsonscan.Next(text, start+1)
	for ; more; i, more = jsonscan.Next(text, i) {
		if len(pruned) > empty {
			pruned = append(pruned, ',')
		}
		pruned, i = m.Items.AppendPrunedAt(pruned, text, i)
	}
	return append(pruned, ']'), i
}
