package settings

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// Prepare builds a root command that is ready to execute args, and returns warnings about them for the caller to print.
// A setting that would be lost makes the command fail when it is executed, so that --help still works.
func Prepare(newRoot func() *cobra.Command, args []string) (root *cobra.Command, warnings []string) {
	root = newRoot()
	args, warnings = translateSidecarArgs(root, args)
	root.SetArgs(args)
	// Parsing changes a command, so repeatedFlags gets its own copy.
	return root, append(warnings, rejectLostSettings(root, args, repeatedFlags(newRoot(), args))...)
}

func rejectLostSettings(root *cobra.Command, args, repeated []string) (warnings []string) {
	cmd, _, _ := root.Find(args)
	if !cmd.LocalNonPersistentFlags().HasFlags() {
		return nil
	}
	var errs []error
	report := func(affectsContent bool, message string) {
		if affectsContent || cmd != root {
			errs = append(errs, errors.New(message))
		} else {
			warnings = append(warnings, message)
		}
	}
	known := append(allFlagNames(root), configFlag)
	for _, variable := range unknownVariables(known) {
		name := strings.ToLower(strings.ReplaceAll(variable[len(envPrefix)+1:], "_", "-"))
		report(resemblesContentFlag(root, name),
			fmt.Sprintf("unknown variable %s; the nearest known one is %s", variable, variableOf(nearest(name, known))))
	}
	for _, name := range repeated {
		report(false, fmt.Sprintf("--%s is given more than once, and takes one value", name))
	}
	if len(errs) > 0 {
		root.PersistentPreRunE = func(*cobra.Command, []string) error { return errors.Join(errs...) }
	}
	return warnings
}

// unknownVariables returns the environment variables that have our prefix and match none of the flags.
func unknownVariables(flags []string) (unknown []string) {
	for _, entry := range slices.Sorted(slices.Values(os.Environ())) {
		name, value, _ := strings.Cut(entry, "=")
		ours := strings.HasPrefix(name, envPrefix+"_") || strings.HasPrefix(name, strings.ToLower(envPrefix)+"_")
		known := slices.ContainsFunc(flags, func(flag string) bool { return variableOf(flag) == name })
		if ours && !known && !isServiceVariable(name, value) {
			unknown = append(unknown, name)
		}
	}
	return unknown
}

// isServiceVariable reports whether the kubelet may have set a variable, as it does for each Service named shardkeeper*.
func isServiceVariable(name, value string) bool {
	return regexp.MustCompile(`_(SERVICE_HOST|SERVICE_PORT(_\w+)?|PORT_\d+_(TCP|UDP|SCTP)(_PROTO|_PORT|_ADDR)?)$`).MatchString(name) ||
		(strings.HasSuffix(name, "_PORT") && strings.Contains(value, "://"))
}

// repeatedFlags returns the flags that take one value and are given different ones. pflag would keep only the last.
func repeatedFlags(root *cobra.Command, args []string) (names []string) {
	cmd, args, _ := root.Find(args)
	cmd.InitDefaultHelpFlag()
	first := map[string]string{}
	// The command reports any other mistake itself.
	_ = cmd.Flags().ParseAll(args, func(flag *pflag.Flag, value string) error {
		if _, ignored := flag.Value.(*ignoredFlag); ignored {
			return nil
		}
		if earlier, repeated := first[flag.Name]; !repeated {
			first[flag.Name] = value
		} else if earlier != value && !IsList(flag) && !slices.Contains(names, flag.Name) {
			names = append(names, flag.Name)
		}
		return nil
	})
	return names
}
