package main

import (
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

// unknownVariables names those with our prefix that are no setting of any command.
func unknownVariables(root *cobra.Command) (errs []error) {
	known := []string{variableOf(configFlag)}
	for _, name := range allFlagNames(root) {
		known = append(known, variableOf(name))
	}
	for _, entry := range slices.Sorted(slices.Values(os.Environ())) {
		name, value, _ := strings.Cut(entry, "=")
		if strings.HasPrefix(strings.ToUpper(name), envPrefix+"_") && !slices.Contains(known, name) && !isServiceVariable(name, value) {
			errs = append(errs, fmt.Errorf("unknown variable %s; the nearest known one is %s", name, nearest(strings.ToUpper(name), known)))
		}
	}
	return errs
}

// isServiceVariable reports whether the kubelet may have set a variable, for a Service whose name starts with ours.
func isServiceVariable(name, value string) bool {
	return regexp.MustCompile(`_(SERVICE_HOST|SERVICE_PORT(_\w+)?|PORT_\d+_(TCP|UDP|SCTP)(_PROTO|_PORT|_ADDR)?)$`).MatchString(name) ||
		(strings.HasSuffix(name, "_PORT") && strings.Contains(value, "://"))
}

// repeatedFlags names those that take one value and are given different ones, of which all but the last would be lost.
func repeatedFlags(args []string) (errs []error) {
	cmd, args, _ := newRoot().Find(args)
	cmd.InitDefaultHelpFlag()
	first, reported := map[string]string{}, map[string]bool{}
	// The command reports any other mistake itself.
	_ = cmd.Flags().ParseAll(args, func(flag *pflag.Flag, value string) error {
		if _, idle := flag.Value.(*idleFlag); idle {
			return nil
		}
		if earlier, repeated := first[flag.Name]; !repeated {
			first[flag.Name] = value
		} else if earlier != value && !isList(flag) && !reported[flag.Name] {
			reported[flag.Name] = true
			errs = append(errs, fmt.Errorf("--%s is given more than once, and takes one value", flag.Name))
		}
		return nil
	})
	return errs
}
