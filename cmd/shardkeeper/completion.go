package main

import (
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// addCompletions offers a flag's choices, and file names only where a flag or an argument takes one.
func addCompletions(cmd *cobra.Command) {
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if value, _ := pflag.UnquoteUsage(flag); value != "file" && value != "path" {
			_ = cmd.RegisterFlagCompletionFunc(flag.Name, cobra.FixedCompletions(choicesOf(flag), cobra.ShellCompDirectiveNoFileComp))
		}
	})
	for _, child := range cmd.Commands() {
		addCompletions(child)
	}
}

// choicesOf is empty unless a flag has a fixed set of values.
func choicesOf(flag *pflag.Flag) []string {
	value := flag.Value
	if level, isLevel := value.(logLevel); isLevel {
		value = level.Value
	}
	fixed, _ := value.(choice)
	return fixed.allowed
}
