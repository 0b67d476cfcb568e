package main

import (
	"fmt"
	"time"

	"github.com/spf13/pflag"

	"github.com/shardkeeper/shardkeeper/internal/api/search"
	"github.com/shardkeeper/shardkeeper/internal/cli/process"
	"github.com/shardkeeper/shardkeeper/internal/cli/settings"
	"github.com/shardkeeper/shardkeeper/internal/kube"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/notify"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/publish"
	"github.com/shardkeeper/shardkeeper/internal/replication/service"
	"github.com/shardkeeper/shardkeeper/internal/trend"
)

// trackingFlags say what is kept of findings over time, and who is told of them.
type trackingFlags struct {
	notifications string
	historyBytes  int64
	historyAge    time.Duration
}

func (f *trackingFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.notifications, "notifications", "", "a YAML `file` that says who is told of opened and resolved findings")
	settings.AddByteSize(flags, &f.historyBytes, "history-size", ledger.DefaultHistoryBytes, 1<<20,
		"the most that the history may take, such as 64Mi; it never takes more than a fifth of Redis's maxmemory")
	settings.AddDuration(flags, &f.historyAge, "history-age", trend.Span, "how long the history keeps an event")
}

// findingsReader is what the API and the leader's tasks share to read findings.
type findingsReader struct {
	namespaces pool.Namespaces
	policies   *pool.PolicyCache
	indexer    *search.Indexer
	// localStatus returns what this process knows and the plan does not.
	localStatus func() ([]pool.OPAStatus, []finding.Problem)
}

// newFindingsReader takes a replicator that may be nil.
func (r *roles) newFindingsReader(p *process.Process, replicator *service.Service) findingsReader {
	namespaces := kube.NewNamespaceCache(p.Cluster)
	p.AddLoop(namespaces.Run)
	policies := pool.NewPolicyCache(p.Ledger, namespaces.Get)
	localStatus := func() (opas []pool.OPAStatus, problems []finding.Problem) {
		if replicator != nil {
			opas, problems = replicator.Status()
		}
		if !r.audits {
			problems = append(problems,
				finding.Note(finding.NoConstraints, finding.Component("policies"), "audit is turned off, so nothing is audited"))
		}
		return opas, problems
	}
	return findingsReader{namespaces.Get, policies, search.NewIndexer(p.Ledger, policies), localStatus}
}

// leaderTasks returns none for a sidecar, which serves no API.
func (r *roles) leaderTasks(p *process.Process, reader findingsReader) ([]publish.Task, error) {
	if r.sidecar {
		return nil, nil
	}
	p.Ledger.SetHistoryBytes(r.tracking.historyBytes)
	localProblems := func() []finding.Problem {
		_, problems := reader.localStatus()
		return problems
	}
	tasks := []publish.Task{trend.NewRecorder(trend.Config{
		Ledger: p.Ledger, Indexer: reader.indexer, HistoryAge: r.tracking.historyAge, LocalProblems: localProblems, Log: p.Log,
		Metrics: p.Metrics,
	})}
	if r.tracking.notifications == "" {
		return tasks, nil
	}
	targets, err := notify.ReadSettings(r.tracking.notifications)
	if err == nil {
		err = targets.CheckOwners(r.policies.Options.OwnerKey)
	}
	if err != nil {
		return nil, fmt.Errorf("--notifications: %w", err)
	}
	return append(tasks, notify.New(notify.Config{
		Settings: targets, Ledger: p.Ledger, Indexer: reader.indexer, MayQuoteSecrets: r.compiler.MayQuoteSecrets,
		LocalProblems: localProblems, Log: p.Log, Metrics: p.Metrics,
	})), nil
}
