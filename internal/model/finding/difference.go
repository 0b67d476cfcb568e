package finding

// identity is what makes two findings the same one. It includes the action, so that
// a reader who filters by action sees a finding open or resolve when its action changes.
type identity struct {
	constraint               Constraint
	object                   Object
	action, message, details string
	failed                   bool
}

func (f Finding) identity() identity {
	f.Object.Version = ""
	return identity{f.Constraint, f.Object, f.Action(), f.Message, string(f.Details), f.Error}
}

// Difference returns the findings that only after has, and those that only before has.
// A finding that repeats counts each time.
func Difference(before, after []Finding) (added, removed []Finding) {
	return without(after, before), without(before, after)
}

func without(all, others []Finding) (rest []Finding) {
	if len(others) == 0 {
		return all
	}
	unpaired := make(map[identity]int, len(others))
	for _, other := range others {
		unpaired[other.identity()]++
	}
	for _, found := range all {
		id := found.identity()
		unpaired[id]--
		if unpaired[id] < 0 {
			rest = append(rest, found)
		}
	}
	return rest
}
