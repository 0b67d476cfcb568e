package push

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/shardkeeper/shardkeeper/internal/replication"
)

// dataState is what a pusher knows of the documents in its OPA.
type dataState struct {
	// digests is the record's, by part ID.
	digests map[string]string
	// trees holds, by part ID, content that the OPA may have. It has if the digests agree.
	trees, attempted map[string]*replication.Tree
	// parents holds the paths that are known to exist, as pointers.
	parents  map[string]bool
	rejected map[string]rejection
	// invalidated means that the record's digests are not to be believed.
	invalidated bool
	// kept holds the OPA's own values of broken keys, nil where it has none. keptRead
	// means that they have been read since the record was.
	kept     map[replication.DataKey][]byte
	keptRead bool
	// sampledAt is when it was last checked that the documents are still there.
	sampledAt time.Time
}

// rejection is why OPA will not take a part.
type rejection struct {
	digest string
	err    error
	at     time.Time
}

func (s *dataState) reset(digests map[string]string) {
	for id, tree := range s.attempted {
		if tree.Digest() == digests[id] {
			s.trees[id] = tree
		}
	}
	maps.DeleteFunc(s.trees, func(id string, tree *replication.Tree) bool { return tree.Digest() != digests[id] })
	s.digests, s.attempted, s.parents, s.rejected = digests, nil, map[string]bool{}, map[string]rejection{}
	s.keptRead, s.sampledAt = false, time.Now()
}

func (s *dataState) invalidate() {
	clear(s.trees)
	clear(s.parents)
	for id := range s.digests {
		s.digests[id] = ""
	}
	s.invalidated = true
}

// change is what one part needs. part is nil when it is to be removed.
type change struct {
	id   string
	path []string
	doc  *replication.Document
	// base is what the OPA holds, if that is known.
	base *replication.Tree
}

func pathOf(id string) []string {
	_, path, _ := strings.Cut(id, ":")
	return strings.Split(strings.Trim(path, "/"), "/")
}

// changes leaves out a refused part for a while, unless it is data that has been edited since.
// parts stands in for the content's own.
func (s *dataState) changes(content *replication.Content, docs map[string]*replication.Document) (all []change) {
	maps.DeleteFunc(s.rejected, func(id string, _ rejection) bool { return docs[id] == nil && s.digests[id] == "" })
	due := func(id string, doc *replication.Document) bool {
		r, refused := s.rejected[id]
		return !refused || time.Since(r.at) > resyncInterval || (doc != nil && !replication.IsResource(id) && r.digest != doc.Digest())
	}
	for id, doc := range docs {
		if s.trees[id] != doc.Tree && s.digests[id] == doc.Digest() {
			s.trees[id] = doc.Tree
		}
		if s.trees[id] == doc.Tree {
			delete(s.rejected, id)
		} else if due(id, doc) {
			all = append(all, change{id: id, path: doc.Path, doc: doc, base: s.trees[id]})
		}
	}
	for id := range s.digests {
		// A resource that cannot be read may be a misspelling of the one that would go.
		if docs[id] == nil && content.KnownAbsent(id) && (content.Complete() || !replication.IsResource(id)) && due(id, nil) {
			all = append(all, change{id: id, path: pathOf(id)})
		}
	}
	return all
}

// pushData writes all that differs in one transaction. If OPA refuses that, it finds
// the parts at fault by halves, so that they hold up no other.
func (p *pusher) pushData(ctx context.Context, changes []change) error {
	if len(changes) == 0 {
		return nil
	}
	err := p.prepare(ctx, changes)
	if err == nil {
		err = p.write(ctx, changes)
	}
	_, tooLarge := errors.AsType[*tooLargeError](err)
	if _, refused := asAPIError(err, http.StatusBadRequest); !refused && !tooLarge {
		return err
	}
	if half := len(changes) / 2; half > 0 {
		if err := p.pushData(ctx, changes[:half]); err != nil {
			return err
		}
		return p.pushData(ctx, changes[half:])
	}
	r := rejection{err: err, at: time.Now()}
	if doc := changes[0].doc; doc != nil {
		r.digest = doc.Digest()
	}
	p.data.rejected[changes[0].id] = r
	return nil
}

// prepare creates what a patch would miss: parents, and what is to be removed if that
// is in doubt. Nothing that exists is touched, so these writes need no fence.
func (p *pusher) prepare(ctx context.Context, changes []change) error {
	var removed [][]string
	parents := map[string][]string{}
	for _, c := range changes {
		if parent := c.path[:len(c.path)-1]; c.doc == nil && p.data.invalidated {
			removed = append(removed, c.path)
		} else if _, held := p.data.digests[c.id]; c.doc != nil && (!held || p.data.invalidated) && !p.data.parents[replication.Pointer(parent)] {
			parents[replication.Pointer(parent)] = parent
		}
	}
	var group errgroup.Group
	var mu sync.Mutex
	group.SetLimit(concurrentRequests)
	for _, path := range removed {
		group.Go(func() error { return p.client.ensure(ctx, path, []byte("{}")) })
	}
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
	size, attempted := 0, map[string]*replication.Tree{}
	for _, c := range changes {
		switch {
		case c.doc == nil:
			ops = append(ops, replication.Op{Verb: replication.Remove, Path: c.path})
			continue
		case c.base == nil:
			ops, size = append(ops, replication.Op{Verb: replication.Create, Path: c.path, Value: c.doc.AppendJSON}), size+c.doc.Size()
		default:
			ops = append(ops, replication.Diff(c.path, c.base, c.doc.Tree)...)
		}
		attempted[c.id] = c.doc.Tree
	}
	p.data.attempted = attempted
	if err := p.patch(ctx, append(ops, p.data.recordOps(changes)...), size); err != nil {
		return err
	}
	p.data.applyDigests(p.data.digests, changes)
	maps.Copy(p.data.trees, attempted)
	p.data.attempted = nil
	for _, c := range changes {
		if delete(p.data.rejected, c.id); c.doc == nil {
			delete(p.data.trees, c.id)
		}
	}
	p.removeEmptyParents(ctx, changes)
	return nil
}

// maxDigestOps is the most digests that are written one by one.
const maxDigestOps = 50

func (s *dataState) recordOps(changes []change) (ops []replication.Op) {
	if len(changes) > maxDigestOps {
		digests := maps.Clone(s.digests)
		s.applyDigests(digests, changes)
		encoded, _ := json.Marshal(digests)
		return []replication.Op{{Verb: replication.Replace, Path: recordPath("parts"), Value: func(out []byte) []byte { return append(out, encoded...) }}}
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

func (*dataState) applyDigests(digests map[string]string, changes []change) {
	for _, c := range changes {
		if delete(digests, c.id); c.doc != nil {
			digests[c.id] = c.doc.Digest()
		}
	}
}

// removeEmptyParents removes the parents that removals have left empty, as a fresh load would lack them.
func (p *pusher) removeEmptyParents(ctx context.Context, changes []change) {
	looked := map[string]bool{}
	for _, c := range changes {
		for parent := c.path[:len(c.path)-1]; c.doc == nil && len(parent) > 0 && !looked[replication.Pointer(parent)]; parent = parent[:len(parent)-1] {
			if looked[replication.Pointer(parent)] = true; p.data.holdsBelow(parent) {
				break
			}
			// Others may keep data there too.
			if children, err := get[map[string]json.RawMessage](ctx, p.client, dataPath(parent)); err != nil || children == nil || len(*children) > 0 {
				break
			}
			delete(p.data.parents, replication.Pointer(parent))
			if p.patch(ctx, []replication.Op{{Verb: replication.Remove, Path: parent}}, 0) != nil {
				return
			}
		}
	}
}

func (s *dataState) holdsBelow(parent []string) bool {
	for id := range s.digests {
		if path := pathOf(id); len(path) > len(parent) && slices.Equal(path[:len(parent)], parent) {
			return true
		}
	}
	return false
}
