package settings

import (
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// AddCompletions makes shells complete the values of flags, in a command and its subcommands. They offer file names only
// for flags that take a file or a path.
func AddCompletions(cmd *cobra.Command) {
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if value, _ := pflag.UnquoteUsage(flag); value != "file" && value != "path" {
			_ = cmd.RegisterFlagCompletionFunc(flag.Name, cobra.FixedCompletions(Choices(flag), cobra.ShellCompDirectiveNoFileComp))
		}
	})
	for _, child := range cmd.Commands() {
		AddCompletions(child)
	}
}
