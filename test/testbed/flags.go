package testbed

import (
	"slices"
	"strings"
)

// WithDefaults appends each default, written as --NAME=VALUE, unless args already has that flag.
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
