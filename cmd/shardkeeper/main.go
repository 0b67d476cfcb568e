// Command shardkeeper audits Kubernetes objects against Gatekeeper policies, and
// replicates them into OPA servers.
//
// This package only defines flags and wires components together. The commands' logic is in internal/cli.
package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/redis/go-redis/v9/logging"
	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/shardkeeper/shardkeeper/internal/cli"
	"github.com/shardkeeper/shardkeeper/internal/cli/settings"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

func main() {
	// The errors of client-go and go-redis reach our own log, once and with advice, so their global loggers are turned off.
	klog.SetSlogLogger(slog.New(slog.DiscardHandler))
	logging.Disable()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A second signal ends the process at once.
	context.AfterFunc(ctx, stop)
	program, args := calledAs(os.Args[0], os.Args[1:])
	os.Exit(execute(ctx, program, args, cli.Streams{In: os.Stdin, Out: os.Stdout, Err: os.Stderr}, &policy.Compiler{}))
}

// execute runs one command line, and returns its exit code.
func execute(ctx context.Context, program cli.Program, args []string, streams cli.Streams, compiler *policy.Compiler) int {
	root, warnings := settings.Prepare(func() *cobra.Command { return newRoot(program, compiler) }, args)
	for _, warning := range warnings {
		program.Warn(streams.Err, warning)
	}
	root.SetIn(streams.In)
	root.SetOut(cli.EscapeIfTerminal(streams.Out))
	root.SetErr(streams.Err)
	return program.ExitCode(ctx, streams.Err, root.ExecuteContext(ctx))
}

func streamsOf(cmd *cobra.Command) cli.Streams {
	return cli.Streams{In: cmd.InOrStdin(), Out: cmd.OutOrStdout(), Err: cmd.ErrOrStderr()}
}

const settingsHelp = "A setting comes from its flag, else from SHARDKEEPER_NAME_OF_THE_FLAG, else from the --config file."

func newRoot(program cli.Program, compiler *policy.Compiler) *cobra.Command {
	root := &cobra.Command{
		Use:   "shardkeeper",
		Short: "Audit a Kubernetes cluster against Gatekeeper policies, and replicate it into OPA",
		Long: "Shardkeeper audits a Kubernetes cluster against Gatekeeper policies, and replicates it into OPA servers.\n" +
			"With no command and the flags below, it stands in for kube-mgmt beside one OPA.\n\n" + settingsHelp,
		Version:       version(),
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	settings.Install(root)
	root.AddCommand(
		newAuditCommand(compiler), newExplainCommand(compiler), newPodSecurityCommand(compiler), newVerifyCommand(compiler),
		newRunCommand(compiler), newCoordinatorCommand(compiler), newWorkerCommand(compiler), newDoctorCommand(compiler),
		newStatusCommand(), newViolationsCommand(), newExemptionsCommand(compiler), newTrendCommand(),
		newPreviewCommand(), newGenerateSecretsCommand(),
		&cobra.Command{
			Use: "version", Short: "Print the version", Args: cobra.NoArgs,
			Run: func(cmd *cobra.Command, _ []string) {
				fmt.Fprintf(cmd.OutOrStdout(), "shardkeeper %s (OPA %s, %s)\n", version(), opaVersion(), runtime.Version())
			},
		},
	)
	if program == standalone {
		addSidecar(root, compiler)
	} else {
		asPlugin(root, program)
	}
	completeContexts(root)
	settings.AddCompletions(root)
	return root
}

// release is the version that the linker sets in release archives and in the image.
var release string //nolint:gochecknoglobals // The linker can set only a package-level variable.

func version() string {
	if release != "" {
		return "v" + release
	}
	if info, found := debug.ReadBuildInfo(); found && strings.HasPrefix(info.Main.Version, "v") {
		return info.Main.Version
	}
	return "devel"
}

func userAgent() string { return "shardkeeper/" + version() }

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
