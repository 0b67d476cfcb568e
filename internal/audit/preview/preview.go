// Package preview works out which findings a change of policies would add and remove.
//
// On a coordinator, a Dispatcher merges the change into the pool's policies, finds the constraints that it affects, and
// stores a job in the ledger. On each worker, a Runner lists its share of the objects and evaluates them under both the
// old and the new policies. Nothing is applied, no finding is written, and no template can reach the network.
// Whatever could not be compared is reported as a gap.
//
// Callers authorize the request, and supply discovery and lists.
package preview

import (
	"cmp"
	"slices"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

// The limits of a preview.
const (
	MaxRequestBytes = 4 << 20
	MaxDocuments    = 1000
	DefaultTimeout  = time.Minute
	MaxTimeout      = 5 * time.Minute
	DefaultLimit    = 1000
	MaxLimit        = 100_000
	// maxListedBytes bounds the listed findings of all workers together.
	maxListedBytes = 32 << 20
)

// Proposal is a change of policies.
type Proposal struct {
	// Documents replace the pool's policy objects that have the same kind and name. The others are added.
	Documents []manifest.Document `json:"documents,omitempty"`
	// Delete names policy objects to take away. A template takes its constraints with it, and an admission policy its bindings.
	Delete []Reference `json:"delete,omitempty"`
}

// Request is a Proposal with its limits.
type Request struct {
	Proposal
	// Limit is the most findings in each of the Lists.
	Limit   int
	Timeout time.Duration
}

// Counts includes the findings that are not listed because of the limit. Exempt findings are only in Exempted and Exempt.
type Counts struct {
	Added int `json:"added"`
	// AddedDeny is how many of the added findings deny.
	AddedDeny int `json:"addedDeny"`
	// AddedErrors is how many of the added findings are failed evaluations. Those that deny are in AddedDeny too.
	AddedErrors int `json:"addedErrors"`
	Removed     int `json:"removed"`
	Exempted    int `json:"exempted"`
	Exempt      int `json:"exempt"`
}

// Lists holds findings, by the field of Counts that counts them.
type Lists struct {
	// Added includes the findings that would lose their exemption.
	Added   []finding.Finding `json:"added"`
	Removed []finding.Finding `json:"removed"`
	// Exempted holds those that would stay, and that an Exemption would begin to excuse.
	Exempted []finding.Finding `json:"exempted"`
	// Exempt holds those that would be added or removed, and that an Exemption excuses.
	Exempt []finding.Finding `json:"exempt"`
}

func (l *Lists) all() []*[]finding.Finding {
	return []*[]finding.Finding{&l.Added, &l.Removed, &l.Exempted, &l.Exempt}
}

// placeOf returns the list for a finding that has its Change, and what it adds to the counts.
func (l *Lists) placeOf(found finding.Finding) (*[]finding.Finding, Counts) {
	switch {
	case found.Change == finding.Exempted:
		return &l.Exempted, Counts{Exempted: 1}
	case found.Exempt():
		return &l.Exempt, Counts{Exempt: 1}
	case found.Change == finding.Fixed:
		return &l.Removed, Counts{Removed: 1}
	}
	counts := Counts{Added: 1}
	if found.Denies() {
		counts.AddedDeny = 1
	}
	if found.Error {
		counts.AddedErrors = 1
	}
	return &l.Added, counts
}

func (c Counts) plus(other Counts) Counts {
	return Counts{
		Added: c.Added + other.Added, AddedDeny: c.AddedDeny + other.AddedDeny,
		AddedErrors: c.AddedErrors + other.AddedErrors, Removed: c.Removed + other.Removed,
		Exempted: c.Exempted + other.Exempted, Exempt: c.Exempt + other.Exempt,
	}
}

// Namespace holds the counts for one namespace. Its name is empty for cluster-scoped objects.
type Namespace struct {
	Name string `json:"name"`
	Counts
}

// WorkerShare says how many objects one worker has examined.
type WorkerShare struct {
	Worker  string `json:"worker"`
	Objects int    `json:"objects"`
}

// Result is the difference that a Proposal would make.
type Result struct {
	finding.Coverage
	// Constraints holds the constraints that the change affects.
	Constraints []finding.Constraint `json:"constraints"`
	Objects     int                  `json:"objects"`
	Shares      []WorkerShare        `json:"shares"`
	Totals      Counts               `json:"totals"`
	// Namespaces is sorted by added findings, most first.
	Namespaces []Namespace `json:"namespaces"`
	// Severities is keyed by severity, or by finding.None.
	Severities map[string]Counts `json:"severities"`
	Lists
	// Truncated means that the Lists do not have all the findings that Totals counts.
	Truncated bool `json:"truncated"`
}

// newResult merges the workers' results.
func newResult(constraints []finding.Constraint, problems []finding.Problem, results map[string]workerResult, limit int) Result {
	// Empty lists must be encoded as [], not null.
	r := Result{Constraints: constraints, Shares: []WorkerShare{}, Namespaces: []Namespace{}, Severities: map[string]Counts{}}
	namespaces := map[string]Counts{}
	for worker, part := range results {
		r.Objects += part.Objects
		r.Shares = append(r.Shares, WorkerShare{Worker: worker, Objects: part.Objects})
		for i, list := range r.all() {
			*list = append(*list, *part.all()[i]...)
		}
		for severity, counts := range part.Severities {
			r.Severities[severity] = r.Severities[severity].plus(counts)
		}
		problems = append(problems, part.Problems...)
		for name, counts := range part.Namespaces {
			namespaces[name] = namespaces[name].plus(counts)
			r.Totals = r.Totals.plus(counts)
		}
	}
	for name, counts := range namespaces {
		r.Namespaces = append(r.Namespaces, Namespace{Name: name, Counts: counts})
	}
	slices.SortFunc(r.Namespaces, func(a, b Namespace) int {
		return cmp.Or(cmp.Compare(b.Added, a.Added), cmp.Compare(b.Removed, a.Removed), cmp.Compare(a.Name, b.Name))
	})
	slices.SortFunc(r.Shares, func(a, b WorkerShare) int { return cmp.Compare(a.Worker, b.Worker) })
	for i, list := range r.all() {
		*list = firstOf(*list, limit)
		r.Truncated = r.Truncated || len(*list) < []int{r.Totals.Added, r.Totals.Removed, r.Totals.Exempted, r.Totals.Exempt}[i]
	}
	r.Coverage = finding.CoverageOf(problems)
	return r
}

func firstOf(findings []finding.Finding, limit int) []finding.Finding {
	slices.SortFunc(findings, finding.Compare)
	return append([]finding.Finding{}, findings[:min(len(findings), limit)]...)
}
