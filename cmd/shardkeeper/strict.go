package main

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

func variableOf(flag string) string {
	return envPrefix + "_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// refuseLostSettings makes a command fail if a variable or a flag would be dropped in silence. A sidecar, which
// tolerates such flags as kube-mgmt does, gets warnings instead, unless an OPA might then lack policies or data.
func refuseLostSettings(root *cobra.Command, args []string) (warnings []string) {
	cmd, _, _ := root.Find(args)
	if !cmd.LocalNonPersistentFlags().HasFlags() {
		return nil
	}
	var errs []error
	report := func(serious bool, message string) {
		if serious || cmd != root {
			errs = append(errs, errors.New(message))
		} else {
			warnings = append(warnings, message)
		}
	}
	known := append(allFlagNames(root), configFlag)
	for _, variable := range unknownVariables(known) {
		name := strings.ToLower(strings.ReplaceAll(variable[len(envPrefix)+1:], "_", "-"))
		report(misspellsContentFlag(name), fmt.Sprintf("unknown variable %s; the nearest known one is %s", variable, variableOf(nearest(name, known))))
	}
	for _, name := range repeatedFlags(args) {
		report(false, fmt.Sprintf("--%s is given more than once, and takes one value", name))
	}
	if len(errs) > 0 {
		root.PersistentPreRunE = func(*cobra.Command, []string) error { return errors.Join(errs...) }
	}
	return warnings
}

// unknownVariables returns those with our prefix that stand for none of the flags.
func unknownVariables(flags []string) (unknown []string) {
	for _, entry := range slices.Sorted(slices.Values(os.Environ())) {
		name, value, _ := strings.Cut(entry, "=")
		ours := strings.HasPrefix(name, envPrefix+"_") || strings.HasPrefix(name, strings.ToLower(envPrefix)+"_")
		if ours && !isServiceVariable(name, value) && !slices.ContainsFunc(flags, func(flag string) bool { return variableOf(flag) == name }) {
			unknown = append(unknown, name)
		}
	}
	return unknown
}

// isServiceVariable reports whether the kubelet may have set a variable, for a Service whose name starts with ours.
func isServiceVariable(name, value string) bool {
	return regexp.MustCompile(`_(SERVICE_HOST|SERVICE_PORT(_\w+)?|PORT_\d+_(TCP|UDP|SCTP)(_PROTO|_PORT|_ADDR)?)$`).MatchString(name) ||
		(strings.HasSuffix(name, "_PORT") && strings.Contains(value, "://"))
}

// repeatedFlags names those that take one value and are given different ones, of which all but the last would be lost.
func repeatedFlags(args []string) (names []string) {
	// Parsing changes a command, so this is a copy.
	cmd, args, _ := newRoot().Find(args)
	cmd.InitDefaultHelpFlag()
	first := map[string]string{}
	// The command reports any other mistake itself.
	_ = cmd.Flags().ParseAll(args, func(flag *pflag.Flag, value string) error {
		if _, idle := flag.Value.(*ignoredFlag); idle {
			return nil
		}
		if earlier, repeated := first[flag.Name]; !repeated {
			first[flag.Name] = value
		} else if earlier != value && !isList(flag) && !slices.Contains(names, flag.Name) {
			names = append(names, flag.Name)
		}
		return nil
	})
	return names
}
