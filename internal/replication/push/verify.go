package push

import (
	"context"
	"maps"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/shardkeeper/shardkeeper/internal/replication"
)

// keepBrokenKeys returns the content's documents, with the OPA's own value added for each key that has no usable one.
func (p *pusher) keepBrokenKeys(ctx context.Context, content *replication.Content) (map[string]*replication.Document, error) {
	docs := content.Documents
	if len(content.BrokenKeys) > 0 {
		docs = maps.Clone(docs)
	}
	kept := map[replication.DataKey][]byte{}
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
		kept[key] = value
		if value != nil {
			docs[id] = key.AddTo(docs[id], value)
		}
	}
	p.data.kept, p.data.keptRead = kept, true
	return docs, nil
}

// checkSamples notices data that was erased while the marker stayed, as happens when a bundle claims its path.
// Every resyncInterval it reads one value of each resource, and one of each namespace's data ConfigMaps.
func (p *pusher) checkSamples(ctx context.Context) error {
	if p.clock.Since(p.data.sampledAt) < resyncInterval {
		return nil
	}
	p.data.sampledAt = p.clock.Now()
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

// sampleOf returns the path of some value in a document, or nil. Of an object it takes only the kind,
// since OPA may copy what is read to its decision log, and the object may be a Secret.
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
