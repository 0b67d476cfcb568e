// Package doctor checks whether a pool would work with some settings, and says how to fix each fault.
//
// It changes nothing in the cluster, Redis or an OPA. A check that cannot be made is reported as Unchecked, never as OK.
package doctor

import (
	"context"
	"fmt"
	"net/url"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/shardkeeper/shardkeeper/internal/audit"
	"github.com/shardkeeper/shardkeeper/internal/kube"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/policy/source"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/publish"
	"github.com/shardkeeper/shardkeeper/internal/replication/push"
)

// fixNothing is the advice for a note, which leaves the audit complete.
const fixNothing = "nothing, if that is meant"

// checkTimeout limits a check that makes only a few small requests.
const checkTimeout = 30 * time.Second

// Outcome is how a check has ended.
type Outcome string

// The outcomes.
const (
	OK Outcome = "ok"
	// Warning means that the pool would be correct, but may not do what the user intended.
	Warning Outcome = "warning"
	Fault   Outcome = "fault"
	// Unchecked means that the check could not be made. Like a Fault, it fails the set-up.
	Unchecked Outcome = "unchecked"
)

// Result is the outcome of one check.
type Result struct {
	Outcome Outcome `json:"outcome"`
	Subject string  `json:"subject"`
	Message string  `json:"message"`
	// Fix is empty only for OK.
	Fix string `json:"fix,omitempty"`
}

// Fails reports whether the set-up cannot be relied on.
func (r Result) Fails() bool { return r.Outcome == Fault || r.Outcome == Unchecked }

// Setup is a pool's settings and connections.
type Setup struct {
	Cluster *kube.Client
	// Coordinator and Worker are ServiceAccounts. The zero value means the user of Cluster.
	Coordinator, Worker object.Key
	// Ledger is nil for the embedded ledger.
	Ledger *ledger.Ledger
	// Lease is nil without an election.
	Lease *object.Key

	Audit    bool
	Compiler *policy.Compiler
	// Files is nil when policies come from the cluster.
	Files        *source.Snapshot
	Policy       policy.Options
	Excluded     audit.Exclusions
	AllowSecrets bool
	Publishing   publish.Settings
	// ReviewsTokens means that some grant names a ServiceAccount or is api=rbac. ReviewsAccess means the latter.
	ReviewsTokens, ReviewsAccess bool

	// Replication is nil when nothing is replicated, and OPAService when there is none.
	Replication func(object.Catalog) (*pool.Replication, []pool.Stream, []finding.Problem)
	OPAs        []*url.URL
	OPAService  *push.Service
	OPAClient   push.ClientConfig

	// Pool returns the problems and the OPAs of a running pool. It is nil when there is none to ask.
	Pool func(context.Context) ([]finding.Problem, []pool.OPAStatus, error)
}

// checker is one run of the checks. Earlier checks fill in the fields that later ones need.
type checker struct {
	Setup
	report func(Result)

	catalog object.Catalog
	scope   audit.Scope
	expands bool
	// callsProviders means that some template mentions external_data.
	callsProviders bool
	sources        []pool.Source
	streams        []pool.Stream
	reported       map[finding.Problem]bool
}

// Run reports each result as soon as it is known.
func Run(ctx context.Context, setup Setup, report func(Result)) {
	e := &checker{Setup: setup, report: report, reported: map[finding.Problem]bool{}}
	reachable := e.checkAPIServer(ctx)
	if reachable {
		e.checkPolicies(ctx)
		e.checkReplication(ctx)
		e.checkPermissions(ctx)
		e.checkExport(ctx)
		e.checkLease(ctx)
	} else if e.Files != nil {
		e.addPolicyProblems(e.compile(ctx, e.Files).Problems)
	}
	e.checkRedis(ctx)
	e.checkOPAs(ctx, reachable)
	e.checkPool(ctx)
}

func (e *checker) ok(subject, format string, args ...any) {
	e.report(Result{Outcome: OK, Subject: subject, Message: fmt.Sprintf(format, args...)})
}

// addProblems reports gaps as faults and notes as warnings, and skips those that have been reported.
func (e *checker) addProblems(problems []finding.Problem, fixGap, fixNote string) {
	for _, problem := range finding.SortProblems(problems) {
		result := Result{Warning, problem.Subject.String(), problem.Message, fixNote}
		if problem.IsGap() {
			result.Outcome, result.Fix = Fault, fixGap
		}
		if !e.reported[problem] {
			e.reported[problem] = true
			e.report(result)
		}
	}
}

// concurrentRequests is the most checks that run at once.
const concurrentRequests = 8

// checkConcurrently returns the results in the order of the items.
func checkConcurrently[Item, Answer any](items []Item, check func(Item) Answer) []Answer {
	results := make([]Answer, len(items))
	var group errgroup.Group
	group.SetLimit(concurrentRequests)
	for i, item := range items {
		group.Go(func() error {
			results[i] = check(item)
			return nil
		})
	}
	_ = group.Wait()
	return results
}
