package bundle

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"path"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"

	"github.com/shardkeeper/shardkeeper/internal/replication"
)

type manifest struct {
	Revision string   `json:"revision"`
	Roots    []string `json:"roots"`
	// RegoVersions makes each policy parse as it was written, whatever the OPA's default.
	RegoVersions map[string]int `json:"file_rego_versions,omitempty"`
	RegoVersion  int            `json:"rego_version"`
}

// archive builds a .tar.gz in memory, so its writes cannot fail.
type archive struct {
	out bytes.Buffer
	zip *gzip.Writer
	tar *tar.Writer
	// size is the total of the files, before compression.
	size int
}

func newArchive() *archive {
	a := &archive{}
	a.zip, _ = gzip.NewWriterLevel(&a.out, gzip.BestSpeed)
	a.tar = tar.NewWriter(a.zip)
	return a
}

func (a *archive) add(name string, content []byte) {
	_ = a.tar.WriteHeader(&tar.Header{Name: name, Mode: 0o600, Size: int64(len(content))})
	_, _ = a.tar.Write(content)
	a.size += len(content)
}

func (a *archive) close(m manifest) []byte {
	encoded, _ := json.Marshal(m)
	a.add("/.manifest", encoded)
	_ = a.tar.Close()
	_ = a.zip.Close()
	return a.out.Bytes()
}

// fileOf returns a module's name in the archive. OPA loads only *.rego, so another key becomes a folder.
func fileOf(module *replication.Module) string {
	if strings.HasSuffix(module.ID, ".rego") {
		return "/" + module.ID
	}
	return "/" + module.ID + "/policy.rego"
}

func (r *revision) marker(out []byte) []byte {
	return fmt.Appendf(out, `{"revision":%q,"ready":%t}`, r.name(), r.ready)
}

// encodeSnapshot also returns how many bytes OPA has to parse.
func (r *revision) encodeSnapshot() (body []byte, size int) {
	a := newArchive()
	m := manifest{Revision: r.name(), Roots: r.roots, RegoVersion: 1, RegoVersions: map[string]int{}}
	a.add("/"+path.Join(r.markerPath()...)+"/data.json", r.marker(nil))
	for _, doc := range r.content.Documents {
		a.add("/"+path.Join(doc.Path...)+"/data.json", doc.AppendJSON(make([]byte, 0, doc.Size())))
	}
	for _, module := range r.modules {
		a.add(fileOf(module), []byte(module.Text))
		if module.Version == ast.RegoV0 {
			m.RegoVersions[fileOf(module)] = 0
		}
	}
	return a.close(m), a.size
}

// encodeDelta always updates the marker, since OPA takes a delta with no operation for an empty snapshot.
func (r *revision) encodeDelta(base *revision) []byte {
	ops := []replication.Op{{Verb: replication.Replace, Path: r.markerPath(), Value: r.marker}}
	for id, doc := range r.content.Documents {
		ops = append(ops, replication.Diff(doc.Path, base.content.Documents[id].Tree, doc.Tree)...)
	}
	a := newArchive()
	a.add("/patch.json", append(replication.AppendOps([]byte(`{"data":`), ops, "upsert"), '}'))
	return a.close(manifest{Revision: r.name(), Roots: r.roots, RegoVersion: 1})
}
