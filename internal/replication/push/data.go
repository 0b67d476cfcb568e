package push

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/shardkeeper/shardkeeper/internal/replication"
)

// maxDigestOps is the most digests that a patch writes one by one. Past it, replacing them all is cheaper for OPA.
const maxDigestOps = 50

// dataState is what a pusher knows of the documents in its OPA. Its maps are keyed by document ID, unless they say otherwise.
type dataState struct {
	// digests is a copy of record.Documents.
	digests map[string]string
	// trees holds the content that the OPA is known to have, as the base for the next diff.
	trees map[string]*replication.Tree
	// attempted holds the content of the last patch, if that failed. The OPA may have applied it all the same.
	attempted map[string]*replication.Tree
	rejected  map[string]rejection
	// parents holds the paths that are known to exist, as JSON pointers.
	parents map[string]bool
	// invalidated means that someone has removed data, so everything must be written again.
	invalidated bool
	// kept holds the OPA's own value of each broken key, or nil where it has none. keptRead
	// means that these have been read since the record was.
	kept     map[replication.DataKey][]byte
	keptRead bool
	// sampledAt is when checkSamples last ran.
	sampledAt time.Time
}

// rejection is why OPA does not take a document.
type rejection struct {
	digest string
	err    error
	at     time.Time
}

// reset takes the digests of a record that has just been read, and keeps the trees that match them.
func (d *dataState) reset(digests map[string]string, now time.Time) {
	for id, tree := range d.attempted {
		if tree.Digest() == digests[id] {
			d.trees[id] = tree
		}
	}
	maps.DeleteFunc(d.trees, func(id string, tree *replication.Tree) bool { return tree.Digest() != digests[id] })
	*d = dataState{
		digests: digests, trees: d.trees, rejected: map[string]rejection{}, parents: map[string]bool{},
		invalidated: d.invalidated, kept: d.kept, sampledAt: now,
	}
}

func (d *dataState) invalidate() {
	clear(d.trees)
	clear(d.parents)
	for id := range d.digests {
		d.digests[id] = ""
	}
	d.invalidated = true
}

// change is a document to write, or to remove if doc is nil.
type change struct {
	id   string
	path []string
	doc  *replication.Document
	// base is what the OPA has, or nil if that is not known.
	base *replication.Tree
}

// pathOf is the inverse of pool.PathID.
func pathOf(id string) []string {
	_, path, _ := strings.Cut(id, ":")
	return strings.Split(strings.Trim(path, "/"), "/")
}

func parentOf(path []string) []string { return path[:len(path)-1] }

// changes compares the OPA with docs, which stands in for content.Documents. A rejected document is
// retried after resyncInterval, or at once if it is a ConfigMap that has been edited.
func (d *dataState) changes(content *replication.Content, docs map[string]*replication.Document, now time.Time) (all []change) {
	maps.DeleteFunc(d.rejected, func(id string, _ rejection) bool { return docs[id] == nil && d.digests[id] == "" })
	due := func(id string, doc *replication.Document) bool {
		r, rejected := d.rejected[id]
		return !rejected || now.Sub(r.at) > resyncInterval || (doc != nil && !replication.IsResource(id) && r.digest != doc.Digest())
	}
	for id, doc := range docs {
		if d.trees[id] == doc.Tree || d.digests[id] == doc.Digest() {
			d.trees[id] = doc.Tree
			delete(d.rejected, id)
		} else if due(id, doc) {
			all = append(all, change{id: id, path: doc.Path, doc: doc, base: d.trees[id]})
		}
	}
	for id := range d.digests {
		// No resource is removed while another cannot be read, since that may be the same one, misspelt.
		if docs[id] == nil && content.KnownAbsent(id) && (content.Complete() || !replication.IsResource(id)) && due(id, nil) {
			all = append(all, change{id: id, path: pathOf(id)})
		}
	}
	return all
}

// pushData writes the changes in one transaction. If OPA rejects that, it bisects them, so that only
// the documents at fault are left out.
func (p *pusher) pushData(ctx context.Context, changes []change) error {
	if len(changes) == 0 {
		return nil
	}
	err := p.prepare(ctx, changes)
	if err == nil {
		err = p.write(ctx, changes)
	}
	if _, tooLarge := errors.AsType[*tooLargeError](err); !tooLarge && apiErrorWith(http.StatusBadRequest, err) == nil {
		return err
	}
	if half := len(changes) / 2; half > 0 {
		if err := p.pushData(ctx, changes[:half]); err != nil {
			return err
		}
		return p.pushData(ctx, changes[half:])
	}
	r := rejection{err: err, at: p.clock.Now()}
	if doc := changes[0].doc; doc != nil {
		r.digest = doc.Digest()
	}
	p.data.rejected[changes[0].id] = r
	return nil
}

// prepare creates the paths without which the patch would fail: the parents of new documents and, after data has
// been erased, the documents to remove. These writes touch nothing that exists, so they need no marker.
func (p *pusher) prepare(ctx context.Context, changes []change) error {
	var group errgroup.Group
	group.SetLimit(concurrentRequests)
	parents := map[string][]string{}
	for _, c := range changes {
		_, recorded := p.data.digests[c.id]
		if c.doc == nil && p.data.invalidated {
			group.Go(func() error { return p.client.ensure(ctx, c.path, []byte("{}")) })
		} else if c.doc != nil && (!recorded || p.data.invalidated) {
			parents[replication.Pointer(parentOf(c.path))] = parentOf(c.path)
		}
	}
	maps.DeleteFunc(parents, func(pointer string, _ []string) bool { return p.data.parents[pointer] })
	var mu sync.Mutex
	for pointer, path := range parents {
		group.Go(func() error {
			err := p.client.ensureParent(ctx, path)
			mu.Lock()
			defer mu.Unlock()
			p.data.parents[pointer] = err == nil
			return err
		})
	}
	return group.Wait()
}

func (p *pusher) write(ctx context.Context, changes []change) error {
	var ops []replication.Op
	size := 0
	p.data.attempted = map[string]*replication.Tree{}
	for _, c := range changes {
		switch {
		case c.doc == nil:
			ops = append(ops, replication.Op{Verb: replication.Remove, Path: c.path})
			continue
		case c.base == nil:
			ops = append(ops, replication.Op{Verb: replication.Create, Path: c.path, Value: c.doc.AppendJSON})
			size += c.doc.Size()
		default:
			ops = append(ops, replication.Diff(c.path, c.base, c.doc.Tree)...)
		}
		p.data.attempted[c.id] = c.doc.Tree
	}
	if err := p.patch(ctx, size, append(ops, p.data.recordOps(changes)...)...); err != nil {
		return err
	}
	applyDigests(p.data.digests, changes)
	for _, c := range changes {
		delete(p.data.rejected, c.id)
		delete(p.data.trees, c.id)
	}
	maps.Copy(p.data.trees, p.data.attempted)
	p.data.attempted = nil
	p.removeEmptyParents(ctx, changes)
	return nil
}

// recordOps returns the operations that update record.Documents.
func (d *dataState) recordOps(changes []change) (ops []replication.Op) {
	if len(changes) > maxDigestOps {
		digests := maps.Clone(d.digests)
		applyDigests(digests, changes)
		return []replication.Op{{Verb: replication.Replace, Path: recordPath("parts"), Value: replication.Literal(digests)}}
	}
	for _, c := range changes {
		op := replication.Op{Verb: replication.Remove, Path: recordPath("parts", c.id)}
		if c.doc != nil {
			op.Verb, op.Value = replication.Create, replication.Literal(c.doc.Digest())
		}
		ops = append(ops, op)
	}
	return ops
}

func applyDigests(digests map[string]string, changes []change) {
	for _, c := range changes {
		if c.doc == nil {
			delete(digests, c.id)
		} else {
			digests[c.id] = c.doc.Digest()
		}
	}
}

// removeEmptyParents removes the objects that the changes have left empty, since a freshly loaded OPA would not have them.
func (p *pusher) removeEmptyParents(ctx context.Context, changes []change) {
	checked := map[string]bool{}
	for _, c := range changes {
		for parent := parentOf(c.path); c.doc == nil && len(parent) > 0; parent = parentOf(parent) {
			pointer := replication.Pointer(parent)
			inUse := checked[pointer] || p.data.holdsBelow(parent)
			checked[pointer] = true
			if inUse {
				break
			}
			// Others may keep data there too.
			children, err := readAs[map[string]json.RawMessage](ctx, p.client, parent)
			if err != nil || children == nil || len(children) > 0 {
				break
			}
			delete(p.data.parents, pointer)
			if p.patch(ctx, 0, replication.Op{Verb: replication.Remove, Path: parent}) != nil {
				return
			}
		}
	}
}

func (d *dataState) holdsBelow(parent []string) bool {
	for id := range d.digests {
		if path := pathOf(id); len(path) > len(parent) && replication.Overlap(path, parent) {
			return true
		}
	}
	return false
}
