package writer

import (
	"fmt"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

// problemsPerType bounds the problems that are named one by one.
const problemsPerType = 10

// Problems names the fights, the failures and what create-only keeps out of date, and
// brings the metric of fights up to date. They are notes, since they change no verdict.
func (w *Writer) Problems() []finding.Problem {
	w.mu.Lock()
	defer w.mu.Unlock()
	byType, fights := map[Type][]finding.Problem{}, map[Type]float64{}
	for target, r := range w.objects {
		subject := finding.Subject{Type: finding.SubjectObject, Kind: target.Resource.Kind.Kind, Name: target.Key.String()}
		add := func(code finding.Code, subject finding.Subject, format string, args ...any) {
			byType[target.Type] = append(byType[target.Type], finding.Note(code, subject, format, args...))
		}
		if r.active(w.now()) {
			fights[target.Type]++
			add(finding.WriteConflict, subject, "a fight: %s keeps undoing what is written here, so repairs are spaced out, to %s at most", describeManager(r.otherManager), maxRepairDelay)
		}
		if r.updateForbidden {
			add(finding.WriteFailed, subject, "it is out of date, and --write-mode has %s=%s", target.Type, CreateOnly)
		}
		if r.err != nil {
			add(finding.WriteFailed, target.Type.subject(), "%v", r.err)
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
