package push

import (
	"context"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/shardkeeper/shardkeeper/internal/replication"
)

// keepBrokenKeys returns the content's parts, with the OPA's own value for each key that has no usable one.
func (p *pusher) keepBrokenKeys(ctx context.Context, content *replication.Content) (map[string]*replication.Document, error) {
	docs, kept := content.Documents, map[replication.DataKey][]byte{}
	if len(content.BrokenKeys) > 0 {
		docs = maps.Clone(docs)
	}
	for _, key := range content.BrokenKeys {
		id := key.DocumentID()
		value, known := p.data.kept[key]
		if _, recorded := p.data.digests[id]; (!known || !p.data.keptRead) && (recorded || content.Documents[id] != nil) {
			held, err := p.client.read(ctx, key.Path())
			if err != nil {
				return nil, err
			}
			if held != nil {
				value = held
			}
		}
		if kept[key] = value; value != nil {
			docs[id] = key.AddTo(docs[id], value)
		}
	}
	p.data.kept, p.data.keptRead = kept, true
	return docs, nil
}

// checkSamples notices data that was erased while the marker stayed, as by a bundle that has
// claimed its path. It reads one value of each resource, and one of each namespace's data ConfigMaps.
func (p *pusher) checkSamples(ctx context.Context) error {
	if time.Since(p.data.sampledAt) < resyncInterval {
		return nil
	}
	p.data.sampledAt = time.Now()
	samples := map[string][]string{}
	for id, tree := range p.data.trees {
		switch path := sampleOf(id, tree); {
		case path == nil || slices.ContainsFunc(path, unaddressable):
		case replication.IsResource(id):
			samples[id] = path
		default:
			samples[path[0]] = path
		}
	}
	var reads errgroup.Group
	var erased atomic.Bool
	reads.SetLimit(concurrentRequests)
	for _, path := range samples {
		reads.Go(func() error {
			value, err := p.client.read(ctx, path)
			if value == nil {
				erased.Store(true)
			}
			return err
		})
	}
	if err := reads.Wait(); err != nil || !erased.Load() {
		return err
	}
	if err := p.checkMarker(ctx); err != nil {
		return err
	}
	if p.marker == "" {
		return errMarkerChanged
	}
	p.data.invalidate()
	return nil
}

// sampleOf returns the path of some value in a part, or nil. Of an object it takes only the
// kind, since OPA copies what is read to its decision log, and that may be a Secret.
func sampleOf(id string, tree *replication.Tree) []string {
	path := pathOf(id)
	for key := range tree.Keys {
		if key.Namespace != "" {
			path = append(path, key.Namespace)
		}
		path = append(path, key.Name)
		if !replication.IsResource(id) {
			return path
		}
		if member(tree.Value(key), "kind") == nil {
			return nil
		}
		return append(path, "kind")
	}
	return path
}

// missingItems names the policies and data of which the OPA has no version at all.
func (p *pusher) missingItems() []string {
	var names []string
	for _, id := range p.policies.absent {
		names = append(names, "the policy "+id)
	}
	for key, value := range p.data.kept {
		if value == nil {
			names = append(names, "the data key "+key.String())
		}
	}
	for id := range p.data.rejected {
		if p.data.digests[id] == "" {
			names = append(names, "data"+replication.Pointer(pathOf(id)))
		}
	}
	slices.Sort(names)
	return names
}

// awaitsResource reports whether the OPA has nothing of a resource that has not been read.
func (p *pusher) awaitsResource(content *replication.Content) bool {
	return slices.ContainsFunc(content.Unsynced, func(id string) bool { return replication.IsResource(id) && p.data.digests[id] == "" })
}
