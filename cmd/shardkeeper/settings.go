package main

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/spf13/viper"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
)

const (
	configFlag = "config"
	envPrefix  = "SHARDKEEPER"
)

// applySettings fills each flag that was not given from the environment or the config file.
func applySettings(cmd *cobra.Command) error {
	settings := viper.New()
	settings.SetEnvPrefix(envPrefix)
	settings.SetEnvKeyReplacer(strings.NewReplacer("-", "_"))
	settings.AutomaticEnv()
	path := cmp.Or(cmd.Flag(configFlag).Value.String(), settings.GetString(configFlag))
	if path != "" {
		if err := readConfig(settings, path, allFlagNames(cmd.Root())); err != nil {
			return err
		}
	}
	var errs []error
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if flag.Changed || !isSetting(flag.Name) || !settings.IsSet(flag.Name) {
			return
		}
		value, origin := settings.Get(flag.Name), path+": "+flag.Name
		if variable := variableOf(flag.Name); os.Getenv(variable) != "" {
			if origin = variable; isList(flag) {
				value = strings.Split(os.Getenv(variable), ",")
			}
		}
		if err := setFlag(flag, value); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", origin, err))
		}
	})
	return errors.Join(errs...)
}

func isSetting(name string) bool { return name != configFlag && name != "help" && name != "version" }

func isList(flag *pflag.Flag) bool {
	_, isSlice := flag.Value.(pflag.SliceValue)
	_, isPaths := flag.Value.(*pathList)
	return isSlice || isPaths
}

// readConfig accepts the keys of every command, so that one file can serve them all.
func readConfig(settings *viper.Viper, path string, known []string) error {
	text, err := manifest.ReadSmallFile(path)
	if err != nil {
		return fmt.Errorf("--%s: %w", configFlag, err)
	}
	if strings.EqualFold(filepath.Ext(path), ".toml") {
		settings.SetConfigType("toml")
		if err := settings.ReadConfig(bytes.NewReader(text)); err != nil {
			return fmt.Errorf("%s: %w", path, errors.Unwrap(err))
		}
	} else {
		// Viper's own reader would pass over a second document.
		value, failure := manifest.ParseValue(path, text)
		if failure != nil {
			return failure
		}
		keys, isMap := value.(map[string]any)
		if !isMap && value != nil {
			return fmt.Errorf("%s: expected a map of settings", path)
		}
		if err := settings.MergeConfigMap(keys); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	var errs []error
	for _, key := range slices.Sorted(slices.Values(settings.AllKeys())) {
		if parent, _, nested := strings.Cut(key, "."); nested && slices.Contains(known, parent) {
			errs = append(errs, fmt.Errorf("%s: %s takes a plain value, not a map", path, parent))
		} else if !slices.Contains(known, key) {
			errs = append(errs, fmt.Errorf("%s: unknown key %q; the nearest known one is %q", path, key, nearest(key, known)))
		}
	}
	return errors.Join(errs...)
}

// setFlag takes a value of any type that a config file can hold.
func setFlag(flag *pflag.Flag, value any) error {
	var texts []string
	switch value := value.(type) {
	case []string:
		texts = value
	case []any:
		if !isList(flag) {
			return errors.New("it takes one value, not a list")
		}
		for _, item := range value {
			texts = append(texts, fmt.Sprint(item))
		}
	case map[string]any:
		return errors.New("it takes a plain value, not a map")
	case float64:
		texts = []string{strconv.FormatFloat(value, 'f', -1, 64)}
	default:
		texts = []string{fmt.Sprint(value)}
	}
	for _, text := range texts {
		if err := flag.Value.Set(strings.TrimSpace(text)); err != nil {
			if _, generic := errors.AsType[*strconv.NumError](err); generic {
				err = fmt.Errorf("it must be of the type %s", flag.Value.Type())
			}
			return fmt.Errorf("invalid value %q: %w", text, err)
		}
	}
	return nil
}

func allFlagNames(root *cobra.Command) []string {
	var names []string
	for _, cmd := range root.Commands() {
		names = append(names, flagNames(cmd)...)
	}
	return slices.DeleteFunc(names, func(name string) bool { return !isSetting(name) })
}

func flagNames(cmd *cobra.Command) []string {
	var names []string
	cmd.Flags().VisitAll(func(flag *pflag.Flag) { names = append(names, flag.Name) })
	return names
}

// nearest prefers a name that starts with the given one, and then the fewest edits.
func nearest(given string, known []string) string {
	distance := func(name string) int {
		if strings.HasPrefix(name, given) {
			return len(name) - 100
		}
		return levenshtein.ComputeDistance(given[:min(len(given), 100)], name)
	}
	return slices.MinFunc(known, func(a, b string) int { return distance(a) - distance(b) })
}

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
