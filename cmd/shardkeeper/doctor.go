package main

import (
	"bytes"
	"errors"
	"io"
	"net"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/shardkeeper/shardkeeper/internal/api/auth"
	"github.com/shardkeeper/shardkeeper/internal/cli"
	"github.com/shardkeeper/shardkeeper/internal/cli/doctor"
	"github.com/shardkeeper/shardkeeper/internal/cli/process"
	"github.com/shardkeeper/shardkeeper/internal/cli/settings"
	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/policy/source"
)

func newDoctorCommand(compiler *policy.Compiler) *cobra.Command {
	r := &roles{coordinates: true, compiler: compiler}
	var d cli.Doctor
	var setup doctor.Setup
	cmd := newRolesCommand(r, "doctor", "Check a set-up, and say how to fix each fault",
		"Takes the settings of a coordinator, or of run, and checks the API server, permissions, policies, the Lease, Redis and OPAs.\n"+
			"It changes nothing. With --server it also asks the running pool.\n\n"+
			"Exits 2 on a bad setting, else 1 on a fault or on something that it could not check, else 0.")
	cmd.Example = "  shardkeeper doctor --config coordinator.yaml --coordinator-account pool/coordinator --worker-account pool/worker"
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		// With no Redis, these are the settings of the run command.
		r.works = r.redis.URL == ""
		r.elect = r.elect && !r.works
		r.log.level = "warn"
		return r.withProcess(cmd, func(p *process.Process) error {
			if err := r.describeSetup(cmd, p, &setup); err != nil {
				return err
			}
			return d.Run(cmd.Context(), streamsOf(cmd), setup)
		})
	}
	flags := cmd.Flags()
	settings.AddServiceAccount(flags, &setup.Coordinator, "coordinator-account",
		"the ServiceAccount whose permissions to check for coordinators (default: your own)")
	settings.AddServiceAccount(flags, &setup.Worker, "worker-account",
		"the ServiceAccount whose permissions to check for workers (default: your own)")
	flags.StringVar(&r.dataDir, "data-dir", "", "run's `folder`, which is not opened")
	addOutputFlag(flags, &d.Format)
	addClientFlags(flags, &d.Client, "")
	redis := flags.Lookup("redis-url")
	redis.Usage = strings.Replace(redis.Usage, "(required)", "(default: an embedded ledger)", 1)
	return cmd
}

// describeSetup fills in what doctor is to check. It wires a coordinator that never runs, so it rejects exactly the settings
// that a real one would.
func (r *roles) describeSetup(cmd *cobra.Command, p *process.Process, setup *doctor.Setup) error {
	if paths := r.policies.Paths; len(paths) > 0 {
		// The coordinator reads the policies again, so it gets a copy of standard input.
		var stdin bytes.Buffer
		setup.Files = source.FromContent(manifest.ReadPaths(paths, io.TeeReader(cmd.InOrStdin(), &stdin)), paths, r.policies.Options)
		cmd.SetIn(&stdin)
	}
	// A running coordinator may be using the configured ports.
	if host, _, err := net.SplitHostPort(r.serving.Listen); err == nil {
		r.serving.Listen = net.JoinHostPort(host, "0")
	}
	r.serving.HealthEndpoint = ""
	r.id = cmd.Name()
	defer p.Close()
	if err := r.addCoordinator(cmd, p); err != nil {
		return err
	}

	setup.Cluster = p.Cluster
	setup.Compiler = r.compiler
	setup.Audit = r.audits
	setup.Policy, setup.Excluded = r.policies.Options, r.policies.Excluded
	setup.AllowSecrets = r.planning.AllowSecrets
	setup.Publishing = r.publishing.Settings
	setup.ReviewsAccess = slices.Contains(r.serving.Grants, auth.RBACGrant)
	setup.ReviewsTokens = setup.ReviewsAccess || slices.ContainsFunc(r.serving.Grants, func(grant string) bool {
		return strings.Contains(grant, "=serviceaccount:")
	})
	if !r.works {
		setup.Ledger = p.Ledger
	}
	if r.elect {
		setup.Lease = &object.Key{Namespace: r.election.Namespace, Name: r.election.Name}
	}
	if r.planning.Replication != nil {
		setup.Replication = r.planning.Replication.Needs
	}
	var targetsErr, clientErr error
	setup.OPAs, setup.OPAService, targetsErr = r.push.targets()
	setup.OPAClient, clientErr = r.push.clientConfig()
	return errors.Join(targetsErr, clientErr)
}
