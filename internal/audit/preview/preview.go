// Package preview works out which findings a change of policies would add and remove.
//
// An Asker merges the change into the pool's policies, finds the constraints that it affects,
// and leaves a question in the ledger. Each worker's Responder lists its share of the objects,
// and judges each under the old policies and the new. Nothing is applied, no finding is
// written, and no template reaches the network. What could not be compared is a gap.
//
// Who may ask is for callers to decide, and they supply the means to reach the API server.
package preview

import (
	"cmp"
	"slices"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

// The bounds of a preview.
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
	// Documents replace the pool's policy objects of the same kind and name, or join them.
	Documents []manifest.Document `json:"documents"`
}

// Request is a Proposal with its bounds.
type Request struct {
	Proposal
	// Limit is the most findings to list as added, and as removed.
	Limit   int
	Timeout time.Duration
}

// Counts is exact, however many findings are listed.
type Counts struct {
	Added int `json:"added"`
	// AddedDeny is how many of the added findings deny.
	AddedDeny int `json:"addedDeny"`
	// AddedErrors is how many of them are failed evaluations, which count under their action too.
	AddedErrors int `json:"addedErrors"`
	Removed     int `json:"removed"`
}

func (c Counts) plus(other Counts) Counts {
	return Counts{
		Added: c.Added + other.Added, AddedDeny: c.AddedDeny + other.AddedDeny,
		AddedErrors: c.AddedErrors + other.AddedErrors, Removed: c.Removed + other.Removed,
	}
}

// Namespace is the difference in one. Its name is empty for cluster-scoped objects.
type Namespace struct {
	Name string `json:"name"`
	Counts
}

// WorkerShare is what one worker has examined.
type WorkerShare struct {
	Worker  string `json:"worker"`
	Objects int    `json:"objects"`
}

// Result is the difference that a Proposal would make.
type Result struct {
	finding.Coverage
	// Constraints holds those that the change affects.
	Constraints []finding.Constraint `json:"constraints"`
	Objects     int                  `json:"objects"`
	Shares      []WorkerShare        `json:"shares"`
	Totals      Counts               `json:"totals"`
	// Namespaces is sorted by the most added.
	Namespaces []Namespace       `json:"namespaces"`
	Added      []finding.Finding `json:"added"`
	Removed    []finding.Finding `json:"removed"`
	// Truncated means that Added or Removed lacks some.
	Truncated bool `json:"truncated"`
}

// newResult joins the workers' answers.
func newResult(constraints []finding.Constraint, problems []finding.Problem, answers map[string]workerResult, limit int) Result {
	r := Result{Constraints: constraints, Shares: []WorkerShare{}, Namespaces: []Namespace{}, Added: []finding.Finding{}, Removed: []finding.Finding{}}
	namespaces := map[string]Counts{}
	for worker, a := range answers {
		r.Objects, r.Shares = r.Objects+a.Objects, append(r.Shares, WorkerShare{Worker: worker, Objects: a.Objects})
		r.Added, r.Removed, problems = append(r.Added, a.Added...), append(r.Removed, a.Removed...), append(problems, a.Problems...)
		for name, counts := range a.Namespaces {
			namespaces[name], r.Totals = namespaces[name].plus(counts), r.Totals.plus(counts)
		}
	}
	for name, counts := range namespaces {
		r.Namespaces = append(r.Namespaces, Namespace{Name: name, Counts: counts})
	}
	slices.SortFunc(r.Namespaces, func(a, b Namespace) int {
		return cmp.Or(cmp.Compare(b.Added, a.Added), cmp.Compare(b.Removed, a.Removed), cmp.Compare(a.Name, b.Name))
	})
	slices.SortFunc(r.Shares, func(a, b WorkerShare) int { return cmp.Compare(a.Worker, b.Worker) })
	r.Added, r.Removed = firstOf(r.Added, limit), firstOf(r.Removed, limit)
	r.Truncated, r.Coverage = len(r.Added) < r.Totals.Added || len(r.Removed) < r.Totals.Removed, finding.CoverageOf(problems)
	return r
}

func firstOf(findings []finding.Finding, limit int) []finding.Finding {
	slices.SortFunc(findings, finding.Compare)
	return findings[:min(len(findings), limit)]
}
