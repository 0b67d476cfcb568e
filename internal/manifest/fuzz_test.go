package manifest_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
)

func FuzzWhatIsReadSurvivesSavingAsJSON(f *testing.F) {
	for _, seed := range []string{
		firstYAML + "---\n" + secondYAML, firstJSON + "\n" + secondJSON, "[" + firstJSON + "]", "\xff\xfe{\x00}\x00",
		`{"apiVersion":"v1","kind":"List","items":[` + secondJSON + "]}",
		secondYAML + "a: &a {b: [1, 0x1f, 1e3, .inf, ~, yes, 2001-01-01, !!binary aGk=]}\nc: {<<: *a, 7: |\n}\n...\n%YAML 1.2\n---\n",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		content := read(text)
		for _, failure := range content.Errors {
			require.True(t, strings.HasPrefix(failure.Error(), "in.yaml"), failure.Error())
		}
		for _, o := range content.Objects() {
			saved, err := json.Marshal(o.DeepCopy().Object)
			require.NoError(t, err)
			again := read(string(saved))
			require.NoError(t, again.Err())
			require.Len(t, again.Documents, 1)
			savedAgain, err := json.Marshal(again.Objects()[0].Object)
			require.NoError(t, err)
			require.JSONEq(t, string(saved), string(savedAgain))
		}
		if value, failure := manifest.ParseValue("in.yaml", []byte(text)); failure == nil {
			_, err := json.Marshal(value)
			require.NoError(t, err)
		}
	})
}
