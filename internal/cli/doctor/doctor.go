// Package doctor checks whether a pool would work with some settings, and says how to
// fix what would not.
//
// It changes nothing in the cluster, Redis or an OPA. What it cannot check is reported
// as that, and never as sound.
package doctor

import (
	"context"
	"fmt"
	"net/url"
	"time"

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

// checkTimeout bounds a check that takes only a few small requests.
const checkTimeout = 30 * time.Second

// Outcome is how a check has ended.
type Outcome string

// The outcomes.
const (
	OK Outcome = "ok"
	// Warning is for what leaves the pool right, and may not be what was meant.
	Warning Outcome = "warning"
	Fault   Outcome = "fault"
	// Unchecked is for what could not be found out. It fails a set-up, as a fault does.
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
	// Coordinator and Worker are ServiceAccounts. A zero one stands for Cluster's own user.
	Coordinator, Worker object.Key
	// Ledger is nil for the embedded one.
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
	// ReviewsTokens means that some grant names a ServiceAccount.
	ReviewsTokens bool

	// Replication is nil when nothing is replicated, and OPAService when there is none.
	Replication func(object.Catalog) (*pool.Replication, []pool.Stream, []finding.Problem)
	OPAs        []*url.URL
	OPAService  *push.Service
	OPAClient   push.ClientConfig

	// Pool returns the problems and the OPAs of a running pool. It is nil when there is none to ask.
	Pool func(context.Context) ([]finding.Problem, []pool.OPAStatus, error)
}

// checker is one run of the checks. Each fills in what later ones need.
type checker struct {
	Setup
	report func(Result)

	catalog  object.Catalog
	scope    audit.Scope
	expands  bool
	sources  []pool.Source
	streams  []pool.Stream
	reported map[finding.Problem]bool
}

// Run reports each result as soon as it is known.
func Run(ctx context.Context, setup Setup, report func(Result)) {
	e := &checker{Setup: setup, report: report, reported: map[finding.Problem]bool{}}
	reachable := e.checkAPIServer(ctx)
	if reachable {
		e.checkPolicies(ctx)
		e.checkReplication(ctx)
		e.checkPermissions(ctx)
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

// addProblems makes faults of gaps and warnings of notes, once each.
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
