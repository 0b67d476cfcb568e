package writer

import (
	"fmt"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

// problemsPerType caps the problems that are listed for each Type.
const problemsPerType = 10

// Problems lists fights, failed writes, and objects that CreateOnly keeps out of date. They are notes, because they change
// no verdict. It also updates the metric of fights.
func (w *Writer) Problems() []finding.Problem {
	w.mu.Lock()
	defer w.mu.Unlock()
	byType, fights := map[Type][]finding.Problem{}, map[Type]float64{}
	for target, state := range w.objects {
		add := func(problem finding.Problem) { byType[target.Type] = append(byType[target.Type], problem) }
		if state.fight.active(w.now()) {
			fights[target.Type]++
			add(finding.Note(finding.WriteConflict, target.subject(),
				"a fight: %s keeps undoing what is written here, so repairs are spaced out, to %s at most",
				describeManager(state.fight.otherManager), maxRepairDelay))
		}
		if state.updateForbidden {
			add(finding.Note(finding.WriteFailed, target.subject(),
				"it is out of date, and --write-mode has %s=%s", target.Type, CreateOnly))
		}
		if state.retry.err != nil {
			add(finding.Note(finding.WriteFailed, target.Type.subject(), "%v", state.retry.err))
		}
	}
	var problems []finding.Problem
	for _, t := range updatedTypes() {
		w.fights.WithLabelValues(string(t)).Set(fights[t])
		named := finding.SortProblems(byType[t])
		if more := len(named) - problemsPerType; more > 0 {
			named = append(named[:problemsPerType], finding.Note(finding.Truncated, t.subject(), "there are %d more problems", more))
		}
		problems = append(problems, named...)
	}
	if w.lastCreateErr != nil {
		problems = append(problems, finding.Note(finding.WriteFailed, Events.subject(), "%v", w.lastCreateErr))
	}
	return problems
}

func describeManager(otherManager string) string {
	switch otherManager {
	case "":
		return "a client that removes it"
	case Manager:
		return fmt.Sprintf("the field manager %q (another pool, or a webhook)", otherManager)
	}
	return fmt.Sprintf("the field manager %q", otherManager)
}

func (t Type) subject() finding.Subject { return finding.Component("writing " + string(t)) }

func (t Target) subject() finding.Subject {
	return finding.Subject{Type: finding.SubjectObject, Kind: t.Resource.Kind.Kind, Name: t.Key.String()}
}
