package replication

import (
	"cmp"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

func load(text string) (*Settings, error) {
	s := &Settings{Path: []string{"kubernetes"}}
	return s, cmp.Or(s.AddFile("in.yaml", []byte(text)), s.Validate(false), s.Conflicts())
}

func TestTheExampleFilePrunesObjectsAsItSays(t *testing.T) {
	text, err := os.ReadFile("../../configs/replication.yaml")
	require.NoError(t, err)
	s, err := load(string(text))
	require.NoError(t, err)
	const body = `{"apiVersion": "v1", "kind": "K", "status": {},
		"spec": {"big": 9007199254740993, "containers": [{"name": "a", "image": "i"}, {"name": "b"}]},
		"metadata": {"name": "n", "managedFields": [],
			"annotations": {"kubectl.kubernetes.io/last-applied-configuration": "", "kept": ""}}}`
	for i, want := range []string{
		`{"apiVersion":"v1","kind":"K","metadata":{"name":"n"},"spec":{"containers":[{"image":"i"},{}]}}`,
		`{"apiVersion":"v1","kind":"K","metadata":{"annotations":{"kept":""},"name":"n"},` +
			`"spec":{"big":9007199254740993,"containers":[{"image":"i","name":"a"},{"name":"b"}]},"status":{}}`,
	} {
		objects := []object.Raw{object.NewRaw(object.Key{}, []byte(body)), {}}
		require.NoError(t, s.Resources[i].Prune(objects))
		require.Equal(t, []object.Raw{object.NewRaw(object.Key{}, []byte(want)), {}}, objects)
	}
}

func TestBadSettingsAreNamed(t *testing.T) {
	for want, text := range map[string]string{
		`in.yaml: unknown field "resources[0].lableSelector"`: "resources: [{resource: v1/pods, lableSelector: a}]",
		`in.yaml: resources[0]: "pods" is not`:                "resources: [{resource: pods}]",
		"resources[0]: labelSelector: ":                       "resources: [{resource: v1/pods, labelSelector: 'a in'}]",
		`keep: "spec..x" is not a path`:                       "resources: [{resource: v1/pods, keep: [spec..x]}]",
		"keep cannot be a string":                             "resources: [{resource: v1/pods, keep: spec}]",
		"v1/pods is listed twice":                             "resources: [{resource: v1/pods}, {resource: v1/pods}]",
		"would both be data.kubernetes.events":                "resources: [{resource: v1/events}, {resource: events.k8s.io/v1/events}]",
		"or set --allow-secrets-in-redis":                     "resources: [{resource: v1/secrets, drop: [data]}]",
		"set --allow-secrets-in-redis":                        "resources: [{resource: v1/secrets, keep: [data.password]}]",
		"there is a bundle named kubernetes already":          "bundles: [{name: kubernetes, data: true}]",
		"the bundle b names pods, which is not replicated":    "bundles: [{name: b, resources: [{resource: pods}]}]",
		"their labels are not kept": "resources: [{resource: v1/pods, keep: [spec]}]\n" +
			"bundles: [{name: b, resources: [{resource: pods, labelSelector: a}]}]",
		"there is a bundle named b already":  "bundles: [{name: b, data: true}, {name: b, data: true}]",
		"it has no resources and no bundles": "# nothing",
		"in.yaml:2: invalid YAML":            "resources: []\nbundles: a: b",
	} {
		_, err := load(text)
		require.ErrorContains(t, err, want)
	}
}

func TestADataKeyHoldsJSONOrYAML(t *testing.T) {
	for text, want := range map[string]string{
		"[1, 2.50]": "[1,2.50]", "a: yes\r\nb: 'no'": `{"a":true,"b":"no"}`, "": "null", "---\nplain\n": `"plain"`,
	} {
		value, loadErr := parseValue("key", text)
		require.Nil(t, loadErr)
		require.Equal(t, want, string(value))
	}
	for text, want := range map[string]string{
		"a: 1\n---\nb: 2": "only one document", "a: 1\nb: c: d": "line 2: invalid YAML", ".nan": "line 1",
		strings.Repeat("[", 300) + strings.Repeat("]", 300): "limit of 200",
	} {
		_, loadErr := parseValue("key", text)
		require.Contains(t, loadErr.String(), want)
	}
}
