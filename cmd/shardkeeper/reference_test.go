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

var update = flag.Bool("update", false, "write the generated files instead of checking them") //nolint:gochecknoglobals // Flags of tests are.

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

// setting is a flag that reads the same in some commands.
type setting struct{ name, standard, usage string }

func settingOf(f *pflag.Flag) setting {
	value, usage := pflag.UnquoteUsage(f)
	s := setting{name: "`" + strings.TrimSpace("--"+f.Name+" "+strings.ToUpper(value)) + "`", usage: strings.ReplaceAll(usage, "*", `\*`)}
	if f.Shorthand != "" {
		s.name += ", `-" + f.Shorthand + "`"
	}
	if f.DefValue != "" && f.DefValue != "[]" {
		s.standard = "`" + f.DefValue + "`"
	}
	return s
}

func TestTheSettingsPageIsUpToDate(t *testing.T) {
	root, commands := newRoot(nil), map[setting][]string{}
	page := generatedNotice + "# Settings\n\n" +
		"A setting comes from its flag, else from `SHARDKEEPER_NAME_OF_THE_FLAG`, else from the `--config` file, whose keys are the names of flags.\n" +
		"One file can serve every command. [`configs/`](../configs) has examples, and the chart takes the same keys under [`settings`](install.md).\n\n" +
		"| Command | Does |\n|---|---|\n"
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
	page += "\nGatekeeper's flags that are accepted and have no effect are listed with [the move](gatekeeper.md#flags).\n\n" +
		"| Flag | Default | Commands | Sets |\n|---|---|---|---|\n"
	var rows []string
	for s, names := range commands {
		rows = append(rows, tableRow(s.name, s.standard, strings.Join(names, ", "), s.usage))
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
	AdditionalProperties *bool                 `json:"additionalProperties,omitempty"`
}

func schemaOf(t *testing.T, f *pflag.Flag) jsonSchema {
	_, usage := pflag.UnquoteUsage(f)
	types := map[string][]string{
		"bool": {"boolean"}, "int": {"integer"}, "float32": {"number"}, "float64": {"number"}, "string": {"string"}, "duration": {"string", "number"},
	}
	if settings.IsList(f) {
		return jsonSchema{Description: usage, Type: []string{"array"}, Items: &jsonSchema{Type: []string{"string"}}}
	}
	require.Contains(t, types, f.Value.Type(), "the type of --%s", f.Name)
	return jsonSchema{Description: usage, Type: types[f.Value.Type()], Enum: settings.Choices(f)}
}

func TestTheChartsSchemaIsUpToDate(t *testing.T) {
	// The chart has values of its own for these, or they would put a secret in a ConfigMap.
	reserved := regexp.MustCompile(`^(id|listen|health-endpoint|kubeconfig|context|policies|replication-config|grant|allow-unauthenticated|` +
		`leader-elect|leader-election-.*|redis-.*|tls-.*|opa-auth-.*|opa-ca-file)$`)
	flagSchema := jsonSchema{Type: []string{"object"}, AdditionalProperties: new(false), Properties: map[string]jsonSchema{}}
	newCoordinatorCommand(nil).Flags().VisitAll(func(f *pflag.Flag) {
		if !f.Hidden && !reserved.MatchString(f.Name) {
			flagSchema.Properties[f.Name] = schemaOf(t, f)
		}
	})
	var schema map[string]any
	require.NoError(t, yaml.Unmarshal([]byte(readText(t, "../../hack/values.schema.yaml")), &schema))
	definitions := schema["definitions"].(map[string]any)
	maps.DeleteFunc(definitions, func(name string, _ any) bool { return !slices.Contains([]string{"image", "readRules", "role"}, name) })
	definitions["settings"] = flagSchema
	encoded, err := json.MarshalIndent(schema, "", "  ")
	require.NoError(t, err)
	requireGenerated(t, "charts/shardkeeper/values.schema.json", fmt.Sprintf("%s\n", encoded))
}
