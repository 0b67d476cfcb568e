package main

import (
	"errors"
	"log/slog"

	"github.com/spf13/pflag"

	"github.com/shardkeeper/shardkeeper/coordinator"
	"github.com/shardkeeper/shardkeeper/internal/cli/process"
	"github.com/shardkeeper/shardkeeper/internal/cli/settings"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/publish"
)

// publishingFlags say where results go, and how the cluster is written to.
type publishingFlags struct {
	publish.Settings
	warnOfIgnored func(*slog.Logger)
}

func (f *publishingFlags) register(flags *pflag.FlagSet) {
	flags.BoolVar(&f.Status, "write-status", true, "write audit results to the cluster; turn it off in the shadow of Gatekeeper's audit")
	flags.IntVar(&f.Limit, "constraint-violations-limit", 20, "the most violations that a constraint's status lists")
	settings.AddChoice(flags, &f.Log, "log-violations", "", "log findings when they appear, or also all of them each interval",
		publish.LogNew, publish.LogAll, publish.LogNone)
	flags.BoolVar(&f.Events, "emit-audit-events", false, "make an Event when a finding appears")
	flags.StringVar(&f.EventNamespace, "audit-events-namespace", "",
		"the namespace of those Events (default: --gatekeeper-namespace, or else gatekeeper-system)")
	flags.BoolVar(&f.InvolvedNamespace, "audit-events-involved-namespace", false,
		"put an Event in its object's namespace, not in --audit-events-namespace")
	settings.AddChoice(flags, &f.Reports, "reports", "", "the standard to keep Reports in",
		publish.NoReports, publish.OpenReports, publish.WGPolicy)
	flags.BoolVar(&f.Export.Enabled, "enable-violation-export", false,
		"write every finding to the folder that a Connection names, each --audit-interval")
	flags.StringVar(&f.Export.Connection, "audit-connection", "audit-connection",
		"the `name` of that Connection, in --gatekeeper-namespace or else gatekeeper-system")
	flags.StringVar(&f.Export.Channel, "audit-channel", "audit-channel", "the `name` of the subfolder that findings are exported to")
	flags.BoolVar(&f.ManageCRDs, "manage-crds", false,
		"install the policy CRDs that are absent, and one for each template, in a cluster without Gatekeeper")
	flags.StringSliceVar(&f.Writing.Modes, "write-mode", nil,
		"how a type of object is updated, as TYPE=MODE: owned-fields (the default), dry-run-first or create-only")
	flags.Float64Var(&f.Writing.QPS, "write-qps", 20, "writes that the leader may send each second")
	flags.IntVar(&f.Writing.Burst, "write-burst", 100, "writes that it may send at once")
	f.warnOfIgnored = settings.AddIgnoredFlags(flags)
}

func (f *publishingFlags) publisher(
	p *process.Process, planning coordinator.Config, policies *pool.PolicyCache, tasks []publish.Task,
) (*publish.Publisher, error) {
	s := f.Settings
	s.Audit = !planning.NoAudit
	s.Interval = planning.Interval
	s.GatekeeperNamespace = planning.Policy.GatekeeperNamespace
	wantsResults := s.Events || s.Reports != publish.NoReports
	switch {
	case !s.Audit && (wantsResults || s.ManageCRDs):
		return nil, errors.New("--emit-audit-events, --reports and --manage-crds have no use with --audit=false")
	case s.ManageCRDs && planning.Files != nil:
		return nil, errors.New("--manage-crds has no use with --policies, since the cluster's policies would not be read")
	case !s.Status && wantsResults:
		p.Log.Warn("no Event or Report is written, since --write-status is false")
		s.Events = false
		s.Reports = publish.NoReports
	}
	f.warnOfIgnored(p.Log)
	if s.Export.Enabled && !s.Audit {
		p.Log.Warn("no violation is exported, since --audit is false")
	}
	publisher, err := publish.New(publish.Config{
		Settings: s, Cluster: p.Cluster, Ledger: p.Ledger, Logger: p.Log, Metrics: p.Metrics, Policies: policies, Tasks: tasks,
	})
	if err == nil && s.Export.Enabled && s.Audit {
		p.AddLoop(publisher.FollowConnection)
	}
	return publisher, err
}
