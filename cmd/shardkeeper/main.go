// Command shardkeeper audits Kubernetes objects against Gatekeeper policies, and
// replicates them into OPA servers.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
)

// exitError is an outcome that has been explained already.
type exitError int

const (
	// errDenied is for a deny violation, or a failed test.
	errDenied exitError = 1
	// errUnknown is for a gap, bad input or any other error.
	errUnknown exitError = 2
)

func (c exitError) Error() string { return fmt.Sprintf("exit code %d", int(c)) }

func main() {
	quietLibraries()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A second signal ends the process at once.
	context.AfterFunc(ctx, stop)
	os.Exit(execute(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}

func execute(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := newRoot()
	args, warnings := withoutUnknown(root, args)
	for _, warning := range append(warnings, refuseLostSettings(root, args)...) {
		fmt.Fprintln(stderr, "shardkeeper: WARNING:", printable(withoutPasswords(warning)))
	}
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	err := root.ExecuteContext(ctx)
	if code, explained := errors.AsType[exitError](err); explained || err == nil {
		return int(code)
	}
	if ctx.Err() != nil {
		err = errors.New("interrupted")
	}
	for line := range strings.SplitSeq(withoutPasswords(strings.TrimSpace(err.Error())), "\n") {
		fmt.Fprintln(stderr, "shardkeeper:", printable(strings.TrimSpace(line)))
	}
	return int(errUnknown)
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "shardkeeper",
		Short: "Audit a Kubernetes cluster against Gatekeeper policies, and replicate it into OPA",
		Long: "Shardkeeper audits a Kubernetes cluster against Gatekeeper policies, and replicates it into OPA servers.\n" +
			"With no command and the flags below, it stands in for kube-mgmt beside one OPA.\n\n" +
			"A setting comes from its flag, else from SHARDKEEPER_NAME_OF_THE_FLAG, else from the --config file.",
		Version:           version(),
		SilenceUsage:      true,
		SilenceErrors:     true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error { return applySettings(cmd) },
	}
	root.PersistentFlags().String(configFlag, "", "a YAML, JSON or TOML `file` whose keys are the names of flags")
	asSidecar(root)
	root.SetFlagErrorFunc(explainFlagError)
	root.AddCommand(
		newAuditCommand(), newVerifyCommand(),
		newRunCommand(), newCoordinatorCommand(), newWorkerCommand(), newDoctorCommand(),
		&cobra.Command{
			Use: "version", Short: "Print the version", Args: cobra.NoArgs,
			Run: func(cmd *cobra.Command, _ []string) {
				fmt.Fprintf(cmd.OutOrStdout(), "shardkeeper %s (OPA %s, %s)\n", version(), opaVersion(), runtime.Version())
			},
		},
	)
	root.AddCommand(clientCommands()...)
	addCompletions(root)
	return root
}

// release is set by the linker, in archives and the image.
var release string //nolint:gochecknoglobals // The linker sets nothing else.

func version() string {
	if release != "" {
		return "v" + release
	}
	if info, found := debug.ReadBuildInfo(); found && strings.HasPrefix(info.Main.Version, "v") {
		return info.Main.Version
	}
	return "devel"
}

func opaVersion() string {
	if info, found := debug.ReadBuildInfo(); found {
		for _, module := range info.Deps {
			if module.Path == "github.com/open-policy-agent/opa" {
				return module.Version
			}
		}
	}
	return "unknown"
}
