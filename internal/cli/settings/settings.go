// Package settings gives flags their values: from the command line, else from the environment, else from a config file.
// It also has the flag types that pflag lacks, and translates kube-mgmt's arguments for the sidecar.
//
// No setting is dropped silently. An unknown key or variable, or a flag that is given two values, is an error. The sidecar
// (the root command) only warns of them, as kube-mgmt tolerates them, unless its OPA could end up without policies or data.
package settings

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

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/spf13/viper"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
)

const (
	configFlag = "config"
	envPrefix  = "SHARDKEEPER"
)

// Install adds --config to a root command, and makes it and its subcommands call Apply before they run.
func Install(root *cobra.Command) {
	root.PersistentFlags().String(configFlag, "", "a YAML, JSON or TOML `file` whose keys are the names of flags")
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error { return Apply(cmd) }
	root.SetFlagErrorFunc(explainFlagError)
}

// Apply sets each flag that was not on the command line from the environment or the config file.
func Apply(cmd *cobra.Command) error {
	values := viper.New()
	values.SetEnvPrefix(envPrefix)
	values.SetEnvKeyReplacer(strings.NewReplacer("-", "_"))
	values.AutomaticEnv()
	path := cmp.Or(cmd.Flag(configFlag).Value.String(), values.GetString(configFlag))
	if path != "" {
		if err := readConfig(values, path, allFlagNames(cmd.Root())); err != nil {
			return err
		}
	}
	var errs []error
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if flag.Changed || !isSetting(flag.Name) || !values.IsSet(flag.Name) {
			return
		}
		value := values.Get(flag.Name)
		origin := path + ": " + flag.Name
		if variable := variableOf(flag.Name); os.Getenv(variable) != "" {
			origin = variable
			if IsList(flag) {
				value = strings.Split(os.Getenv(variable), ",")
			}
		}
		if err := setFlag(flag, value); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", origin, err))
		}
	})
	return errors.Join(errs...)
}

func variableOf(flag string) string {
	return envPrefix + "_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

func isSetting(name string) bool { return name != configFlag && name != "help" && name != "version" }

// IsList reports whether a flag takes several values.
func IsList(flag *pflag.Flag) bool {
	_, isSlice := flag.Value.(pflag.SliceValue)
	_, isPaths := flag.Value.(pathList)
	return isSlice || isPaths
}

// readConfig accepts the keys of every command, so that one file can serve them all.
func readConfig(values *viper.Viper, path string, known []string) error {
	text, err := manifest.ReadSmallFile(path)
	if err != nil {
		return fmt.Errorf("--%s: %w", configFlag, err)
	}
	if strings.EqualFold(filepath.Ext(path), ".toml") {
		values.SetConfigType("toml")
		if err := values.ReadConfig(bytes.NewReader(text)); err != nil {
			return fmt.Errorf("%s: %w", path, errors.Unwrap(err))
		}
	} else {
		// Viper's own reader would silently ignore a second YAML document.
		value, failure := manifest.ParseValue(path, text)
		if failure != nil {
			return failure
		}
		keys, isMap := value.(map[string]any)
		if !isMap && value != nil {
			return fmt.Errorf("%s: expected a map of settings", path)
		}
		if err := values.MergeConfigMap(keys); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	var errs []error
	for _, key := range slices.Sorted(slices.Values(values.AllKeys())) {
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
		if !IsList(flag) {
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
