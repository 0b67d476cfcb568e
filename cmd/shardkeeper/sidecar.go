package main

import (
	"os"
	"runtime/debug"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

const (
	defaultOPA       = "http://localhost:8181/v1"
	sidecarGCPercent = 40
)

// asSidecar makes the root command do what kube-mgmt does, with its flags.
func asSidecar(root *cobra.Command) {
	r := &roles{coordinates: true, works: true, sidecar: true}
	// These keep their defaults.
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
	r.serving.registerHealth(flags)
	root.RunE = func(cmd *cobra.Command, _ []string) error {
		if flags.NFlag() == 0 && r.cluster.Kubeconfig == "" && os.Getenv("KUBERNETES_SERVICE_HOST") == "" {
			return cmd.Help()
		}
		if r.push.service != "" && slices.Equal(r.push.urls, []string{defaultOPA}) {
			r.push.urls = nil
		}
		// A sidecar's heap is mostly encoded objects, which cost next to nothing to collect around.
		if os.Getenv("GOGC") == "" {
			debug.SetGCPercent(sidecarGCPercent)
		}
		return r.run(cmd)
	}
}
