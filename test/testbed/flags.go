package testbed

import (
	"slices"
	"strings"
)

// WithDefaults returns args with those of the defaults added whose flag it lacks. Each default is --NAME=VALUE.
func WithDefaults(args []string, defaults ...string) []string {
	args = slices.Clone(args)
	for _, flag := range defaults {
		name, _, _ := strings.Cut(flag, "=")
		if !slices.ContainsFunc(args, func(arg string) bool { return arg == name || strings.HasPrefix(arg, name+"=") }) {
			args = append(args, flag)
		}
	}
	return args
}
