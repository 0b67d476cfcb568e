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

// holdings is what a pusher knows of the documents in its OPA.
type holdings struct {
	// digests is the record's, by part ID.
	digests map[string]string
	// trees holds, by part ID, content that the OPA may have. It has if the digests agree.
	trees, attempted map[string]*replication.Tree
	// parents holds the paths that are known to exist, as pointers.
	parents map[string]bool
	refused map[string]refusal
	// distrusted means that the record's digests are not to be believed.
	distrusted bool
	// kept holds the OPA's own values of broken keys, nil where it has none. keptRead
	// means that they have been read since the record was.
	kept     map[replication.DataKey][]byte
	keptRead bool
	// sampledAt is when it was last checked that the documents are still there.
	sampledAt time.Time
}

// refusal is why OPA will not take a part.
type refusal struct {
	digest string
	err    error
	at     time.Time
}

func (h *holdings) adopt(digests map[string]string) {
	for id, tree := range h.attempted {
		if tree.Digest() == digests[id] {
			h.trees[id] = tree
		}
	}
	maps.DeleteFunc(h.trees, func(id string, tree *replication.Tree) bool { return tree.Digest() != digests[id] })
	h.digests, h.attempted, h.parents, h.refused = digests, nil, map[string]bool{}, map[string]refusal{}
	h.keptRead, h.sampledAt = false, time.Now()
}

func (h *holdings) distrust() {
	clear(h.trees)
	clear(h.parents)
	for id := range h.digests {
		h.digests[id] = ""
	}
	h.distrusted = true
}

// change is what one part needs. part is nil when it is to be removed.
type change struct {
	id   string
	path []string
	part *replication.Part
	// base is what the OPA holds, if that is known.
	base *replication.Tree
}

func pathOf(id string) []string {
	_, path, _ := strings.Cut(id, ":")
	return strings.Split(strings.Trim(path, "/"), "/")
}

// changes leaves out a refused part for a while, unless it is data that has been edited since.
// parts stands in for the content's own.
func (h *holdings) changes(content *replication.Content, parts map[string]*replication.Part) (all []change) {
	maps.DeleteFunc(h.refused, func(id string, _ refusal) bool { return parts[id] == nil && h.digests[id] == "" })
	due := func(id string, part *replication.Part) bool {
		r, refused := h.refused[id]
		return !refused || time.Since(r.at) > repairInterval || (part != nil && !replication.IsResource(id) && r.digest != part.Digest())
	}
	for id, part := range parts {
		if h.trees[id] != part.Tree && h.digests[id] == part.Digest() {
			h.trees[id] = part.Tree
		}
		if h.trees[id] == part.Tree {
			delete(h.refused, id)
		} else if due(id, part) {
			all = append(all, change{id: id, path: part.Path, part: part, base: h.trees[id]})
		}
	}
	for id := range h.digests {
		// A resource that cannot be read may be a misspelling of the one that would go.
		if parts[id] == nil && content.Knows(id) && (content.Whole() || !replication.IsResource(id)) && due(id, nil) {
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
	if _, refused := answered(err, http.StatusBadRequest); !refused && !tooLarge {
		return err
	}
	if half := len(changes) / 2; half > 0 {
		if err := p.pushData(ctx, changes[:half]); err != nil {
			return err
		}
		return p.pushData(ctx, changes[half:])
	}
	r := refusal{err: err, at: time.Now()}
	if part := changes[0].part; part != nil {
		r.digest = part.Digest()
	}
	p.data.refused[changes[0].id] = r
	return nil
}

// prepare creates what a patch would miss: parents, and what is to be removed if that
// is in doubt. Nothing that exists is touched, so these writes need no fence.
func (p *pusher) prepare(ctx context.Context, changes []change) error {
	var removed [][]string
	parents := map[string][]string{}
	for _, c := range changes {
		if parent := c.path[:len(c.path)-1]; c.part == nil && p.data.distrusted {
			removed = append(removed, c.path)
		} else if _, held := p.data.digests[c.id]; c.part != nil && (!held || p.data.distrusted) && !p.data.parents[replication.Pointer(parent)] {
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
		case c.part == nil:
			ops = append(ops, replication.Op{Verb: replication.Remove, Path: c.path})
			continue
		case c.base == nil:
			ops, size = append(ops, replication.Op{Verb: replication.Create, Path: c.path, Value: c.part.AppendJSON}), size+c.part.Size()
		default:
			ops = append(ops, replication.Diff(c.path, c.base, c.part.Tree)...)
		}
		attempted[c.id] = c.part.Tree
	}
	p.data.attempted = attempted
	if err := p.patch(ctx, append(ops, p.data.recordOps(changes)...), size); err != nil {
		return err
	}
	p.data.note(p.data.digests, changes)
	maps.Copy(p.data.trees, attempted)
	p.data.attempted = nil
	for _, c := range changes {
		if delete(p.data.refused, c.id); c.part == nil {
			delete(p.data.trees, c.id)
		}
	}
	p.tidy(ctx, changes)
	return nil
}

// manyParts is the most digests that are written one by one.
const manyParts = 50

func (h *holdings) recordOps(changes []change) (ops []replication.Op) {
	if len(changes) > manyParts {
		digests := maps.Clone(h.digests)
		h.note(digests, changes)
		encoded, _ := json.Marshal(digests)
		return []replication.Op{{Verb: replication.Replace, Path: recordPath("parts"), Value: func(out []byte) []byte { return append(out, encoded...) }}}
	}
	for _, c := range changes {
		op := replication.Op{Verb: replication.Remove, Path: recordPath("parts", c.id)}
		if c.part != nil {
			op.Verb, op.Value = replication.Create, replication.Literal(c.part.Digest())
		}
		ops = append(ops, op)
	}
	return ops
}

func (*holdings) note(digests map[string]string, changes []change) {
	for _, c := range changes {
		if delete(digests, c.id); c.part != nil {
			digests[c.id] = c.part.Digest()
		}
	}
}

// tidy removes the parents that removals have left empty, as a fresh load would lack them.
func (p *pusher) tidy(ctx context.Context, changes []change) {
	looked := map[string]bool{}
	for _, c := range changes {
		for parent := c.path[:len(c.path)-1]; c.part == nil && len(parent) > 0 && !looked[replication.Pointer(parent)]; parent = parent[:len(parent)-1] {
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

func (h *holdings) holdsBelow(parent []string) bool {
	for id := range h.digests {
		if path := pathOf(id); len(path) > len(parent) && slices.Equal(path[:len(parent)], parent) {
			return true
		}
	}
	return false
}
