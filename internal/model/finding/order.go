package finding

import "cmp"

// Order is a way to sort findings. Findings that it cannot tell apart keep the order of Compare.
type Order string

// The orders. A finding that lacks the field comes last.
const (
	ByConstraint Order = "constraint"
	// BySeverity has the highest first.
	BySeverity Order = "severity"
	ByCategory Order = "category"
	ByOwner    Order = "owner"
	// ByAge has the oldest first.
	ByAge Order = "age"
)

// Orders lists them with the default first.
func Orders() []string {
	return []string{string(ByConstraint), string(BySeverity), string(ByCategory), string(ByOwner), string(ByAge)}
}

// IsByPolicy reports whether all findings of one constraint have the same key.
func (o Order) IsByPolicy() bool { return o != ByOwner && o != ByAge }

// SortKey is a finding's place in an Order.
type SortKey struct {
	Number int64  `json:"n,omitempty"`
	Text   string `json:"t,omitempty"`
}

// Compare orders keys.
func (k SortKey) Compare(other SortKey) int {
	if k.Number != other.Number {
		return cmp.Compare(k.Number, other.Number)
	}
	return cmp.Compare(k.Text, other.Text)
}

// Key takes the fields of a finding that an Order can use. firstSeen is in milliseconds.
func (o Order) Key(guidance *Guidance, owner string, firstSeen int64) SortKey {
	switch o {
	case BySeverity:
		return SortKey{Number: -int64(guidance.Severity.Rank())}
	case ByCategory:
		return textKey(guidance.Category)
	case ByOwner:
		return textKey(owner)
	case ByAge:
		return SortKey{Number: firstSeen}
	default:
		return SortKey{}
	}
}

func textKey(text string) SortKey {
	if text == "" {
		return SortKey{Number: 1}
	}
	return SortKey{Text: text}
}

// KeyOf is Key for a whole finding.
func (o Order) KeyOf(f *Finding) SortKey { return o.Key(&f.Guidance, f.Owner, f.FirstSeen.UnixMilli()) }

// Compare orders two findings.
func (o Order) Compare(a, b Finding) int {
	return cmp.Or(o.KeyOf(&a).Compare(o.KeyOf(&b)), Compare(a, b))
}
