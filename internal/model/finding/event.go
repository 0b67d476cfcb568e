package finding

import "time"

// EventType is the type of an Event.
type EventType string

// The types of events.
const (
	Opened   EventType = "opened"
	Resolved EventType = "resolved"
	// Dropped means that a kind is no longer audited, and all findings on it have gone.
	Dropped EventType = "dropped"
	// Missed means that events before this one may be missing.
	Missed EventType = "gap"
	// Bookmark means that every event until now has been sent.
	Bookmark EventType = "bookmark"
)

// Event is one step in the history of findings.
type Event struct {
	Type EventType `json:"type"`
	Time time.Time `json:"time"`
	// Cursor resumes the history after this event.
	Cursor string `json:"cursor"`
	// Finding is set when one is opened or resolved.
	Finding *Finding `json:"finding,omitempty"`
	// Group and Kind name the kind in a Dropped event.
	Group string `json:"group,omitempty"`
	Kind  string `json:"kind,omitempty"`
	// Reason explains a drop or a gap.
	Reason string `json:"reason,omitempty"`
	// Coverage is the pool's, in a bookmark.
	*Coverage
}

// Coverage says whether an answer is complete, and why not.
type Coverage struct {
	Complete bool      `json:"complete"`
	Problems []Problem `json:"problems"`
}

// CoverageOf is complete unless one of the problems is a gap.
func CoverageOf(problems []Problem) Coverage {
	return Coverage{Complete: !HasGap(problems), Problems: SortProblems(problems)}
}
