package main

import (
	"path/filepath"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/shardkeeper/shardkeeper/internal/cli"
	"github.com/shardkeeper/shardkeeper/internal/kube"
)

const (
	standalone cli.Program = "shardkeeper"
	// pluginAnnotation is on the --service flags of a binary that kubectl has started.
	pluginAnnotation = "shardkeeper_plugin"
)

// calledAs returns the program's name for the file that it was started as. kubectl starts a plugin as kubectl-NAME, and as
// kubectl_complete-NAME to complete its arguments, in which case the arguments get cobra's command for that.
func calledAs(path string, args []string) (cli.Program, []string) {
	file := strings.TrimSuffix(strings.ToLower(filepath.Base(path)), ".exe")
	if name, completes := strings.CutPrefix(file, "kubectl_complete-"); completes {
		file, args = "kubectl-"+name, append([]string{cobra.ShellCompRequestCmd}, args...)
	}
	if name, isPlugin := strings.CutPrefix(file, "kubectl-"); isPlugin {
		return cli.Program("kubectl " + strings.NewReplacer("-", " ", "_", "-").Replace(name)), args
	}
	return standalone, args
}

// asPlugin adapts a root command to kubectl: its help has the name that users type, and its commands ask the cluster's pool.
// It does not stand in for kube-mgmt, and leaves the scripts for completion to kubectl.
func asPlugin(root *cobra.Command, program cli.Program) {
	root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: string(program)}
	root.CompletionOptions.DisableDefaultCmd = true
	root.Long = "Shardkeeper audits a Kubernetes cluster against its policies.\n" +
		"Commands that ask a pool reach the one in the current context's cluster, with your credentials.\n\n" + settingsHelp
	inExample := regexp.MustCompile(`(?m)(^ +|\| )shardkeeper `)
	for _, cmd := range root.Commands() {
		cmd.Example = inExample.ReplaceAllString(cmd.Example, "${1}"+string(program)+" ")
		// This fails for a command that asks no pool.
		_ = cmd.Flags().SetAnnotation("service", pluginAnnotation, nil)
	}
}

// completeContexts makes shells offer the kubeconfig's contexts for --context.
func completeContexts(root *cobra.Command) {
	for _, cmd := range root.Commands() {
		_ = cmd.RegisterFlagCompletionFunc("context", func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
			return kube.Contexts(cmd.Flag("kubeconfig").Value.String()), cobra.ShellCompDirectiveNoFileComp
		})
	}
}
