package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/cli/doctor"
	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/policy/source"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// doctorCommand has a coordinator's settings, which it checks and does not act on.
type doctorCommand struct {
	roles
	coordinatorAccount, workerAccount account
	api                               apiClient
	output                            string
}

// account is a flag that names a ServiceAccount.
type account struct{ object.Key }

func (*account) Type() string { return "namespace/name" }

func (a *account) Set(text string) error {
	parts := regexp.MustCompile(`^(?:system:serviceaccount:)?([a-z0-9-]+)[/:]([a-z0-9.-]+)$`).FindStringSubmatch(text)
	if parts == nil {
		return errors.New("it must be a ServiceAccount, as NAMESPACE/NAME")
	}
	a.Key = object.Key{Namespace: parts[1], Name: parts[2]}
	return nil
}

func newDoctorCommand() *cobra.Command {
	d := &doctorCommand{roles: roles{coordinates: true}}
	cmd := newRolesCommand(&d.roles, "doctor", "Check a set-up, and say how to fix each fault",
		"Takes the settings of a coordinator, or of run, and checks the API server, permissions, policies, the Lease, Redis and OPAs.\n"+
			"It changes nothing. With --server it also asks the running pool.\n\n"+
			"Exits 2 on a bad setting, else 1 on a fault or on something that it could not check, else 0.")
	cmd.Example = "  shardkeeper doctor --config coordinator.yaml --coordinator-account pool/coordinator --worker-account pool/worker"
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return d.examine(cmd) }
	flags := cmd.Flags()
	flags.Var(&d.coordinatorAccount, "coordinator-account", "the ServiceAccount whose permissions to check for coordinators (default: your own)")
	flags.Var(&d.workerAccount, "worker-account", "the ServiceAccount whose permissions to check for workers (default: your own)")
	addOutputFlag(flags, &d.output)
	d.api.register(flags)
	d.api.address, flags.Lookup("server").DefValue = "", ""
	redis := flags.Lookup("redis-url")
	redis.Usage = strings.Replace(redis.Usage, "(required)", "(default: an embedded ledger)", 1)
	return cmd
}

func (d *doctorCommand) examine(cmd *cobra.Command) error {
	// With no Redis, these are the settings of run.
	d.works = d.redis.URL == ""
	d.elect = d.elect && !d.works
	store, err := d.openLedger()
	if err != nil {
		return err
	}
	defer store.Close()
	client, err := d.cluster.connect()
	if err != nil {
		return err
	}
	d.log.level = "warn"
	setup, err := d.setup(cmd, newProcess(store, client, d.log.logger(cmd.ErrOrStderr())))
	if err != nil {
		return err
	}
	counts, fails := map[doctor.Outcome]int{}, false
	doctor.Run(cmd.Context(), setup, func(result doctor.Result) {
		counts[result.Outcome]++
		fails = fails || result.Fails()
		d.print(cmd.OutOrStdout(), result)
	})
	if err := cmd.Context().Err(); err != nil {
		return err
	}
	fmt.Fprintf(cmd.ErrOrStderr(), "%s, %s, %d unchecked\n", counted(counts[doctor.Fault], "fault"), counted(counts[doctor.Warning], "warning"), counts[doctor.Unchecked])
	if fails {
		return errDenied
	}
	return nil
}

// setup wires a coordinator that never runs, and so refuses exactly the settings that one would.
func (d *doctorCommand) setup(cmd *cobra.Command, p *process) (doctor.Setup, error) {
	setup := doctor.Setup{
		Cluster: p.cluster, Coordinator: d.coordinatorAccount.Key, Worker: d.workerAccount.Key,
		Audit: d.audits, Policy: d.policies.options, Excluded: d.policies.excluded, FeedSecrets: d.planning.AllowSecrets, Publishing: d.publishing.Settings,
		ReviewsTokens: slices.ContainsFunc(d.serving.grants, func(grant string) bool { return strings.Contains(grant, "=serviceaccount:") }),
	}
	if paths := d.policies.paths.paths; len(paths) > 0 {
		var stdin bytes.Buffer
		setup.Files = source.FromContent(manifest.ReadPaths(paths, io.TeeReader(cmd.InOrStdin(), &stdin)), paths)
		cmd.SetIn(&stdin)
	}
	// A running coordinator may have the ports.
	if host, _, err := net.SplitHostPort(d.serving.listen); err == nil {
		d.serving.listen = net.JoinHostPort(host, "0")
	}
	d.id, d.serving.healthEndpoint, d.planning.Compiler = cmd.Name(), "", &policy.Compiler{}
	defer p.close()
	if err := d.coordinate(cmd, p); err != nil {
		return setup, err
	}
	if !d.works {
		setup.Ledger = p.ledger
	}
	if d.elect {
		setup.Lease = &object.Key{Namespace: d.election.Namespace, Name: d.election.Name}
	}
	if d.planning.Replication != nil {
		setup.Replication = d.planning.Replication.Needs
	}
	if d.api.address != "" {
		setup.Pool = d.askPool
	}
	var targetsErr, accessErr error
	setup.OPAs, setup.OPAService, targetsErr = d.push.targets()
	setup.OPAAccess, accessErr = d.push.access()
	return setup, errors.Join(targetsErr, accessErr)
}

func (d *doctorCommand) askPool(ctx context.Context) ([]finding.Problem, []pool.OPAStatus, error) {
	status, err := fetch[api.Status](ctx, &d.api, api.StatusPath, nil)
	return problemsOf(status.Complete, status.Problems), status.OPAs, err
}

func (d *doctorCommand) print(out io.Writer, result doctor.Result) {
	result.Message = withoutPasswords(result.Message)
	if d.output == formatJSONL {
		_ = json.NewEncoder(out).Encode(result)
		return
	}
	label := string(result.Outcome)
	if result.Fails() {
		label = strings.ToUpper(label)
	}
	fmt.Fprintf(out, "%-10s%s: %s\n", label, printable(result.Subject), printable(result.Message))
	if result.Fix != "" {
		fmt.Fprintf(out, "%10s%s\n", "fix: ", printable(result.Fix))
	}
}
