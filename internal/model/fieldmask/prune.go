package fieldmask

import "github.com/tidwall/gjson"

// AppendPruned appends what matters of valid JSON text. Strings whose content does
// not matter become empty.
func (o *Outline) AppendPruned(pruned []byte, text string) []byte {
	return o.appendPruned(pruned, gjson.Parse(text))
}

func (o *Outline) appendPruned(pruned []byte, value gjson.Result) []byte {
	switch {
	case o.Whole, o.List && value.IsArray():
	case value.IsObject():
		return o.appendMembers(pruned, value, '{', '}')
	case value.IsArray():
		return o.appendMembers(pruned, value, '[', ']')
	case value.Type == gjson.String && !o.Scalar:
		return append(pruned, `""`...)
	}
	return append(pruned, value.Raw...)
}

func (o *Outline) appendMembers(pruned []byte, value gjson.Result, open, end byte) []byte {
	pruned = append(pruned, open)
	start := len(pruned)
	value.ForEach(func(name, member gjson.Result) bool {
		place := o.Items
		if open == '{' {
			place = o.Field(name.Str)
		}
		if place == nil {
			return open == '{' && len(o.Fields) > 0
		}
		if len(pruned) > start {
			pruned = append(pruned, ',')
		}
		if open == '{' {
			pruned = append(append(pruned, name.Raw...), ':')
		}
		pruned = place.appendPruned(pruned, member)
		return true
	})
	return append(pruned, end)
}
