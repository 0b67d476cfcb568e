package settings

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// nearest returns the shortest known name that starts with the given one, or else the one with the smallest edit distance.
func nearest(given string, known []string) string {
	distance := func(name string) int {
		if strings.HasPrefix(name, given) {
			return len(name) - 100
		}
		return levenshtein.ComputeDistance(given[:min(len(given), 100)], name)
	}
	return slices.MinFunc(known, func(a, b string) int { return distance(a) - distance(b) })
}

// explainFlagError adds a suggestion to the error for an unknown flag.
func explainFlagError(cmd *cobra.Command, err error) error {
	unknown, isUnknown := errors.AsType[*pflag.NotExistError](err)
	if !isUnknown {
		return err
	}
	name := unknown.GetSpecifiedName()
	if unknown.GetSpecifiedShortnames() != "" {
		name, _, _ = strings.Cut(unknown.GetSpecifiedShortnames(), "=")
		err = fmt.Errorf("unknown flag: -%s", name)
	}
	if advice := adviceOnRemoved(name, ""); advice != "" && name != "policies" && cmd.Flags().Lookup("replicate") != nil {
		return fmt.Errorf("%w; %s", err, advice)
	}
	var owners []string
	for _, other := range cmd.Root().Commands() {
		if other.Flags().Lookup(name) != nil && other != cmd {
			owners = append(owners, other.Name())
		}
	}
	if len(owners) > 0 && cmd.Flags().Lookup(name) == nil {
		return fmt.Errorf("%w; it belongs to %s", err, strings.Join(owners, ", "))
	}
	return fmt.Errorf("%w; the nearest known one is --%s", err, nearest(name, flagNames(cmd)))
}
