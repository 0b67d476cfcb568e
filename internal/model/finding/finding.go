// Package finding holds the types that cross packages: a finding, and the
// problems that qualify an answer. Their JSON is public.
package finding

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"
	"time"
)

// Enforcement actions, as Gatekeeper spells them.
const (
	Deny   = "deny"
	DryRun = "dryrun"
	Warn   = "warn"
	Scoped = "scoped"
)

// Actions lists every value of a finding's EnforcementAction.
func Actions() []string { return []string{Deny, DryRun, Warn, Scoped} }

// Constraint names a constraint.
type Constraint struct {
	Kind string `json:"kind"`
	Name string `json:"name"`
}

func (c Constraint) String() string { return c.Kind + "/" + c.Name }

// HasName reports whether a user could mean the constraint by a name: its own, its kind, or KIND/NAME.
func (c Constraint) HasName(name string) bool {
	return name == c.Name || name == c.Kind || strings.EqualFold(name, c.String())
}

// Object names an audited object.
type Object struct {
	Group     string `json:"group"`
	Version   string `json:"version"`
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

// Path is NAMESPACE/NAME, or the name of a cluster-scoped object.
func (o Object) Path() string {
	if o.Namespace == "" {
		return o.Name
	}
	return o.Namespace + "/" + o.Name
}

// Scope is the object's namespace, or its name if it is a Namespace.
func (o Object) Scope() string {
	if o.Kind == "Namespace" && o.Group == "" {
		return o.Name
	}
	return o.Namespace
}

// Workload names what controls an object, in the object's namespace.
type Workload struct {
	Kind string `json:"kind"`
	Name string `json:"name"`
}

func (w Workload) String() string { return w.Kind + "/" + w.Name }

// Source is where an object starts in a file.
type Source struct {
	File string `json:"file"`
	Line int    `json:"line"`
}

// Result is what one constraint says about one object, without naming either.
type Result struct {
	EnforcementAction string `json:"enforcementAction"`
	// EnforcementActions is set when EnforcementAction is Scoped.
	EnforcementActions []string        `json:"enforcementActions,omitempty"`
	Message            string          `json:"message"`
	Details            json.RawMessage `json:"details"`
	// Error means that the evaluation failed, and Message says how.
	Error bool `json:"error"`
	// Workload is zero for an object that has no controller.
	Workload Workload `json:"workload,omitzero"`
	// Metadata is the same in all results on one object.
	Metadata Metadata `json:"-"`
	// Generated means that the result is about an object that an ExpansionTemplate has generated from this one.
	Generated bool `json:"-"`
}

// Action is the enforcement action, or the scoped ones, as in "deny,warn".
func (r Result) Action() string {
	return cmp.Or(strings.Join(r.EnforcementActions, ","), r.EnforcementAction)
}

// Denies reports whether the action, scoped or not, is deny.
func (r Result) Denies() bool { return r.HasAction(Deny) }

// HasAction reports whether the action is the result's own, or one of its scoped ones.
func (r Result) HasAction(action string) bool {
	return r.EnforcementAction == action || slices.Contains(r.EnforcementActions, action)
}

// Finding is one violation, or one failed evaluation.
type Finding struct {
	Constraint Constraint `json:"constraint"`
	Object     Object     `json:"object"`
	Result
	Triage
	// FirstSeen is set by the pool only.
	FirstSeen time.Time `json:"firstSeen,omitzero"`
	// Stale means that the finding may be out of date.
	Stale bool `json:"stale,omitempty"`
	// Source is set by an audit of files only.
	Source Source `json:"source,omitzero"`
	// Baselined means that an audit's baseline has the finding too.
	Baselined bool `json:"baselined,omitempty"`
	// Change is set only by a preview, and by an audit of files against a cluster.
	Change Change `json:"change,omitempty"`
}

// WorkloadOrSelf is the workload, or the object itself if it has none.
func (f Finding) WorkloadOrSelf() Workload {
	return cmp.Or(f.Workload, Workload{Kind: f.Object.Kind, Name: f.Object.Name})
}

// Compare orders findings by constraint, object and message.
func Compare(a, b Finding) int {
	return cmp.Or(
		cmp.Compare(a.Constraint.Kind, b.Constraint.Kind),
		cmp.Compare(a.Constraint.Name, b.Constraint.Name),
		cmp.Compare(a.Object.Group, b.Object.Group),
		cmp.Compare(a.Object.Kind, b.Object.Kind),
		cmp.Compare(a.Object.Namespace, b.Object.Namespace),
		cmp.Compare(a.Object.Name, b.Object.Name),
		cmp.Compare(a.Message, b.Message),
	)
}

// Record is the stored form of one constraint's results on one object.
type Record struct {
	// Constraint is the constraint's key.
	Constraint string
	// Digest is a hash of Results, and is empty when there are none.
	Digest  string
	Results []Result
	// KeepsEarlier keeps the violations of the record that this one replaces, and marks them stale.
	KeepsEarlier bool
}
