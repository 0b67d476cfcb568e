package manifest_test

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
)

const (
	firstYAML  = "apiVersion: v1\nkind: Pod\nmetadata:\n  name: é\nspec:\n  size: 3\n"
	secondYAML = "apiVersion: v1\nkind: Pod\nmetadata:\n  name: b\n"
	firstJSON  = `{"apiVersion":"v1","kind":"Pod","metadata":{"name":"é"},"spec":{"size":3}}`
	secondJSON = `{"apiVersion":"v1","kind":"Pod","metadata":{"name":"b"}}`
)

func read(text string) manifest.Content { return manifest.Read("in.yaml", strings.NewReader(text)) }

func TestEveryWayOfSavingReadsTheSame(t *testing.T) {
	want := read(firstYAML + "---\n" + secondYAML).Objects()
	require.Len(t, want, 2)
	require.Equal(t, map[string]any{"size": int64(3)}, want[0].Object["spec"])

	layouts := map[string]string{
		"YAML":            firstYAML + "---\n" + secondYAML,
		"empty documents": "# note\n---\n---\n" + firstYAML + "--- # next\n\n# nothing\n---\n" + secondYAML + "...\n---\n",
		"flow YAML":       "{apiVersion: v1, kind: Pod, metadata: {name: é}, spec: {size: 3}}\n---\n" + secondYAML,
		"JSON Lines":      firstJSON + "\n\n" + secondJSON,
		"JSON in YAML":    firstJSON + "\n---\n" + secondJSON + "\n",
		"array":           "[" + firstJSON + ",\n" + secondJSON + "]\n",
		"List":            `{"apiVersion":"v1","kind":"List","items":[` + firstJSON + "," + secondJSON + "]}",
		"typed list":      "apiVersion: v1\nkind: PodList\nitems:\n- metadata: {name: é}\n  spec: {size: 3}\n- metadata: {name: b}\n",
		"anchors": "apiVersion: v1\nkind: List\nitems:\n- <<: &pod {apiVersion: v1, kind: Pod}\n" +
			"  metadata: {name: é}\n  spec: {size: 3}\n- <<: *pod\n  metadata: {name: b}\n",
	}
	utf16 := func(order unicode.Endianness) func(string) string {
		return func(text string) string {
			encoded, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(text)
			require.NoError(t, err)
			return encoded
		}
	}
	encodings := map[string]func(string) string{
		"plain":     func(text string) string { return text },
		"BOM":       func(text string) string { return "\uFEFF" + text },
		"CRLF":      func(text string) string { return strings.ReplaceAll(text, "\n", "\r\n") },
		"UTF-16 LE": utf16(unicode.LittleEndian),
		"UTF-16 BE": utf16(unicode.BigEndian),
	}
	for layout, text := range layouts {
		for encoding, encode := range encodings {
			content := read(encode(text))
			require.NoError(t, content.Err(), "%s, %s", layout, encoding)
			require.Equal(t, want, content.Objects(), "%s, %s", layout, encoding)
		}
	}
}

func TestItemsThatKubectlWouldApplyAreRead(t *testing.T) {
	outer := func(kind, items string) string {
		return `{"apiVersion":"v1","kind":"` + kind + `","metadata":{"name":"a"},"items":[` + items + "]}"
	}
	const kindless = `{"metadata":{"name":"b"}}`
	for text, want := range map[string]string{
		outer("ConfigMap", secondJSON):                                    "ConfigMap/a Pod/b",
		outer("PodList", secondJSON):                                      "PodList/a Pod/b",
		outer("PodList", kindless):                                        "PodList/a Pod/b",
		outer("Pod", kindless):                                            "Pod/a Pod/b",
		outer("List", outer("Secret", secondJSON)):                        "Secret/a Pod/b",
		outer("AllowList", `"x", {"cidr": "10.0.0.0"}`):                   "AllowList/a",
		outer("AllowList", `{"apiVersion":"v1","kind":"Pod","name":"b"}`): "AllowList/a",
	} {
		for _, content := range []manifest.Content{read(text), read("---\n" + text)} {
			require.NoError(t, content.Err())
			var names []string
			for _, o := range content.Objects() {
				names = append(names, o.GetKind()+"/"+o.GetName())
			}
			require.Equal(t, want, strings.Join(names, " "), text)
		}
	}
}

func TestABadDocumentIsNamedWithItsLineAndHidesNoOther(t *testing.T) {
	for want, bad := range map[string]string{
		"in.yaml:9: invalid YAML":                                 "kind: Pod\nname: a: b\n",
		"in.yaml:8: not a Kubernetes object: kind is missing":     "apiVersion: v1\n",
		"in.yaml:8: not a Kubernetes object: expected a map":      "just words\n",
		"in.yaml:8: metadata.name must be text, but reads as 123": "apiVersion: v1\nkind: Pod\nmetadata: {name: 123}\n",
		"in.yaml:8: metadata.labels.on must be text":              "apiVersion: v1\nkind: Pod\nmetadata: {labels: {'on': yes}}\n",
		"in.yaml:9: the text is not valid UTF-8":                  "kind: Pod\nname: caf\xe9\n",
		"in.yaml:10: ":                                            "apiVersion: v1\nkind: Pod\nkind: Secret\n",
	} {
		content := read(firstYAML + "---\n" + bad + "---\n" + secondYAML)
		require.ErrorContains(t, content.Err(), want)
		require.Len(t, content.Documents, 2, want)
	}

	content := read(firstJSON + "\n" + `{"apiVersion": "v1", "kind": }` + "\n")
	require.ErrorContains(t, content.Err(), "in.yaml:2: ")
	require.Len(t, content.Documents, 1)
	require.ErrorContains(t, read(firstJSON+"\n"+secondJSON[:20]).Err(), "in.yaml:2: ")
	require.ErrorContains(t, read("a\x00p\x00i\x00").Err(), "UTF-16 with a byte order mark")
}

// endless repeats one byte.
type endless byte

func (e endless) Read(p []byte) (int, error) {
	for i := range p {
		p[i] = byte(e)
	}
	return len(p), nil
}

func TestInputPastALimitIsRefused(t *testing.T) {
	for _, start := range []string{"kind: ", `{"kind": "`} {
		content := manifest.Read("in", io.MultiReader(strings.NewReader(start), endless('x')))
		require.ErrorContains(t, content.Err(), "larger than the limit of 64 MiB")
	}
	for _, depth := range []int{manifest.MaxDepth + 1, 100000} {
		nested := strings.Repeat("[", depth) + strings.Repeat("]", depth)
		require.ErrorContains(t, read(secondYAML+"spec: "+nested).Err(), "limit of 200 levels")
		require.ErrorContains(t, read(`{"apiVersion":"v1","kind":"Pod","spec":`+nested+"}").Err(), "limit of 200 levels")
	}
	bomb := secondYAML + "a: &a [x, x, x, x, x, x, x, x]\n"
	for name := 'b'; name < 'p'; name++ {
		bomb += string(name) + ": &" + string(name) + " [" + strings.Repeat("*"+string(name-1)+", ", 8) + "]\n"
	}
	require.ErrorContains(t, read(bomb).Err(), "alias")
}

func TestFoldersAreSearchedOnceThrough(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"a.YAML", "deep/er/b.json", "deep/c.Yml", "notes.txt", ".git/d.yaml"} {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(secondJSON), 0o600))
	}
	require.NoError(t, os.Symlink(dir, filepath.Join(dir, "deep", "loop")))

	paths := []string{dir, filepath.Join(dir, "a.YAML"), manifest.Stdin, filepath.Join(dir, "absent")}
	content := manifest.ReadPaths(paths, strings.NewReader(firstYAML))
	var origins []string
	for _, document := range content.Documents {
		origins = append(origins, filepath.Base(document.Origin))
	}
	require.Equal(t, []string{"a.YAML", "c.Yml", "b.json", manifest.StdinName}, origins)
	require.ErrorContains(t, content.Err(), "absent: no such file")
}
