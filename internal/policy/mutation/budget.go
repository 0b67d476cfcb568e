package mutation

// maxWork bounds the values that are visited or copied in mutating one object. A few mutators that
// each assign a list to every element of the last one's would otherwise fill any memory.
const maxWork = 1_000_000

// bytesPerValue is how much of a string counts as one value.
const bytesPerValue = 16

// budget is the work that is left. Once it is negative, the object is half mutated and must be dropped.
type budget int

// spend reports whether the budget has sufficed.
func (b *budget) spend(values int) bool {
	*b -= budget(values)
	return *b >= 0
}

// clone makes a deep copy of decoded JSON, which is incomplete if the budget runs out.
func (b *budget) clone(value any) any {
	if !b.spend(1) {
		return nil
	}
	switch value := value.(type) {
	case string:
		b.spend(len(value) / bytesPerValue)
	case map[string]any:
		copied := make(map[string]any, len(value))
		for name, field := range value {
			b.spend(len(name) / bytesPerValue)
			copied[name] = b.clone(field)
		}
		return copied
	case []any:
		if value == nil {
			break
		}
		copied := make([]any, len(value))
		for i, element := range value {
			copied[i] = b.clone(element)
		}
		return copied
	}
	return value
}
