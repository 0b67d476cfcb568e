package main

import (
	"os"
	"runtime/debug"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/shardkeeper/shardkeeper/internal/policy"
)

const (
	defaultOPA       = "http://localhost:8181/v1"
	sidecarGCPercent = 40
)

// addSidecar makes the root command a drop-in replacement for kube-mgmt.
func addSidecar(root *cobra.Command, compiler *policy.Compiler) {
	r := &roles{coordinates: true, works: true, sidecar: true, compiler: compiler}
	// Registering these flags sets their defaults. The sidecar does not offer them.
	unexposed := pflag.NewFlagSet("", pflag.ContinueOnError)
	r.cluster.register(unexposed)
	r.registerPlanning(unexposed)
	r.publishing.register(unexposed)

	flags := root.Flags()
	flags.StringVar(&r.cluster.Kubeconfig, "kubeconfig", "", "a kubeconfig `file` (default: the Pod's service account)")
	r.cluster.OnlyInCluster = true
	r.log.register(flags)
	r.replication.register(flags)
	r.push.register(flags, defaultOPA)
	r.registerHealthEndpoint(flags)
	root.RunE = func(cmd *cobra.Command, _ []string) error {
		if flags.NFlag() == 0 && r.cluster.Kubeconfig == "" && os.Getenv("KUBERNETES_SERVICE_HOST") == "" {
			return cmd.Help()
		}
		if r.push.service != "" && slices.Equal(r.push.urls, []string{defaultOPA}) {
			r.push.urls = nil
		}
		// A sidecar's heap is mostly encoded objects, which have no pointers to scan, so collecting more often is cheap.
		if os.Getenv("GOGC") == "" {
			debug.SetGCPercent(sidecarGCPercent)
		}
		return r.run(cmd)
	}
}
