package finding

// Change says what a proposed change would do to a finding.
type Change string

// The changes.
const (
	// Added is also for a finding that would lose its exemption.
	Added Change = "added"
	Fixed Change = "fixed"
	// Exempted is for a finding that would stay, and that an Exemption would begin to excuse.
	Exempted Change = "exempted"
)

// Changes returns the findings that differ between two audits, each with its Change. Unlike Difference, it also compares
// whether they are exempt.
func Changes(before, after []Finding) (changes []Finding) {
	add := func(change Change, findings ...Finding) {
		for _, found := range findings {
			found.Change = change
			changes = append(changes, found)
		}
	}
	earlier := make(map[identity][]Finding, len(before))
	for _, found := range before {
		earlier[found.identity()] = append(earlier[found.identity()], found)
	}
	for _, found := range after {
		same := earlier[found.identity()]
		switch {
		case len(same) == 0 || (same[0].Exempt() && !found.Exempt()):
			add(Added, found)
		case !same[0].Exempt() && found.Exempt():
			add(Exempted, found)
		}
		earlier[found.identity()] = same[min(1, len(same)):]
	}
	add(Fixed, without(before, after)...)
	return changes
}
