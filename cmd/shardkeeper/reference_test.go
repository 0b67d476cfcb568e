package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/shardkeeper/shardkeeper/internal/cli/settings"
)

//nolint:gochecknoglobals // The flags of a test binary must be global.
var update = flag.Bool("update", false, "write the generated files instead of checking them")

const generatedNotice = "<!-- Written by make generate. -->\n"

func requireGenerated(t *testing.T, name, want string) {
	t.Helper()
	path := filepath.Join("../..", name)
	if *update {
		require.NoError(t, os.WriteFile(path, []byte(want), 0o644))
	}
	if readText(t, path) != want {
		t.Fatalf("%s is out of date; run make generate", name)
	}
}

func tableRow(cells ...string) string {
	for i, cell := range cells {
		cells[i] = strings.NewReplacer("|", `\|`, "<", "&lt;").Replace(cell)
	}
	return "| " + strings.Join(cells, " | ") + " |\n"
}

// setting is one row of the table. Commands share a row if their flag has the same default and usage.
type setting struct{ name, defaultValue, usage string }

func settingOf(f *pflag.Flag) setting {
	value, usage := pflag.UnquoteUsage(f)
	s := setting{name: "`" + strings.TrimSpace("--"+f.Name+" "+strings.ToUpper(value)) + "`", usage: strings.ReplaceAll(usage, "*", `\*`)}
	if f.Shorthand != "" {
		s.name += ", `-" + f.Shorthand + "`"
	}
	if f.DefValue != "" && f.DefValue != "[]" {
		s.defaultValue = "`" + f.DefValue + "`"
	}
	return s
}

// markdown turns ´ into a backquote, which a raw string cannot hold.
func markdown(text string) string { return strings.ReplaceAll(text, "´", "`") }

const settingsPreface = `# Settings

You can give any setting as a flag, as an environment variable, or as a key in a config file. These three do the same:

´´´sh
shardkeeper run --log-level debug
SHARDKEEPER_LOG_LEVEL=debug shardkeeper run
shardkeeper run --config config.yaml   # the file has the line "log-level: debug"
´´´

A flag overrides a variable, and a variable overrides the file. One file can serve every command, because each command skips
the keys that belong to the others. [´configs/´](../configs) has examples, and the chart takes the same keys under
[´settings´](install.md).

## Commands

| Command | What it does |
|---|---|
`

const flagsPreface = `
## Flags

Some of Gatekeeper's flags are accepted and have no effect. They are listed in [the guide for Gatekeeper users](gatekeeper.md#flags).

| Flag | Default | Commands | What it sets |
|---|---|---|---|
`

func TestTheSettingsPageIsUpToDate(t *testing.T) {
	root := newRoot(standalone, nil)
	commands := map[setting][]string{}
	page := generatedNotice + markdown(settingsPreface)
	add := func(name, short string, cmd *cobra.Command) {
		page += tableRow(name, short)
		cmd.LocalNonPersistentFlags().VisitAll(func(f *pflag.Flag) {
			if !f.Hidden {
				commands[settingOf(f)] = append(commands[settingOf(f)], name)
			}
		})
	}
	for _, cmd := range root.Commands() {
		add(cmd.Name(), cmd.Short, cmd)
	}
	add("none", "Stand in for [kube-mgmt](kube-mgmt.md) beside one OPA", root)
	page += flagsPreface
	var rows []string
	for s, names := range commands {
		rows = append(rows, tableRow(s.name, s.defaultValue, strings.Join(names, ", "), s.usage))
	}
	slices.Sort(rows)
	requireGenerated(t, "docs/settings.md", page+strings.Join(rows, ""))
}

// jsonSchema has the keywords that describe a flag.
type jsonSchema struct {
	Description          string                `json:"description,omitempty"`
	Type                 []string              `json:"type,omitempty"`
	Enum                 []string              `json:"enum,omitempty"`
	Items                *jsonSchema           `json:"items,omitempty"`
	Properties           map[string]jsonSchema `json:"properties,omitempty"`
	AllOf                []map[string]any      `json:"allOf,omitempty"`
	AdditionalProperties *bool                 `json:"additionalProperties,omitempty"`
}

func schemaOf(t *testing.T, f *pflag.Flag) jsonSchema {
	_, usage := pflag.UnquoteUsage(f)
	types := map[string][]string{
		"bool": {"boolean"}, "int": {"integer"}, "float32": {"number"}, "float64": {"number"}, "string": {"string"},
		"duration": {"string", "number"},
	}
	if f.Value.Type() == "duration" {
		// A pattern applies only to a string, and a minimum only to a number. Some digit must be above zero.
		const number = `([0-9]+\.?[0-9]*|\.[0-9]+)`
		const pattern = "^(" + number + "|(" + number + "(ns|us|µs|ms|s|m|h))+|[0-9]+[dw])$"
		rules := []map[string]any{{"exclusiveMinimum": 0, "pattern": pattern}, {"pattern": "[1-9]"}}
		if f.Value.Set("0") == nil {
			rules = []map[string]any{{"minimum": 0, "pattern": pattern}}
		}
		return jsonSchema{Description: usage, Type: types["duration"], AllOf: rules}
	}
	if settings.IsList(f) {
		return jsonSchema{Description: usage, Type: []string{"array"}, Items: &jsonSchema{Type: []string{"string"}}}
	}
	require.Contains(t, types, f.Value.Type(), "the type of --%s", f.Name)
	return jsonSchema{Description: usage, Type: types[f.Value.Type()], Enum: settings.Choices(f)}
}

func TestTheChartsSchemaIsUpToDate(t *testing.T) {
	// The chart has values of its own for these, or they would put a secret in a ConfigMap.
	reserved := regexp.MustCompile(`^(id|listen|health-endpoint|kubeconfig|context|policies|replication-config|notifications|grant|` +
		`allow-unauthenticated|leader-elect|leader-election-.*|redis-.*|tls-.*|opa-auth-.*|opa-ca-file|cert-dir)$`)
	flagSchema := jsonSchema{Type: []string{"object"}, AdditionalProperties: new(false), Properties: map[string]jsonSchema{}}
	newCoordinatorCommand(nil).Flags().VisitAll(func(f *pflag.Flag) {
		if !f.Hidden && !reserved.MatchString(f.Name) {
			flagSchema.Properties[f.Name] = schemaOf(t, f)
		}
	})
	var schema map[string]any
	require.NoError(t, yaml.Unmarshal([]byte(readText(t, "../../hack/values.schema.yaml")), &schema))
	definitions := schema["definitions"].(map[string]any)
	for name, rule := range definitions["settingRules"].(map[string]any) {
		property, isFlag := flagSchema.Properties[name]
		require.True(t, isFlag, name)
		property.AllOf = append(property.AllOf, rule.(map[string]any))
		flagSchema.Properties[name] = property
	}
	maps.DeleteFunc(definitions, func(name string, _ any) bool { return !slices.Contains([]string{"image", "readRules", "role"}, name) })
	definitions["settings"] = flagSchema
	encoded, err := json.MarshalIndent(schema, "", "  ")
	require.NoError(t, err)
	requireGenerated(t, "charts/shardkeeper/values.schema.json", fmt.Sprintf("%s\n", encoded))
}
