package publish

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/tidwall/gjson"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/shardkeeper/shardkeeper/internal/kube"
	"github.com/shardkeeper/shardkeeper/internal/kube/writer"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// ownedPollInterval is the time between lists of the pool's own objects while they cannot be watched.
const ownedPollInterval = time.Minute

// ownedCache is a kube.Handler for the objects of one kind that the pool has created. Reports can be many and large, so
// unlike a kube.Informer it keeps no bodies, and is indexed by namespace.
type ownedCache struct {
	resource object.Resource
	fields   []writer.Field
	stop     context.CancelFunc
	// listing collects the pages of the current list. Only the Reflector's goroutine uses it.
	listing map[object.Key]ownedObject

	mu     sync.Mutex
	health kube.Health
	// byNamespace has no empty maps.
	byNamespace map[string]map[string]ownedObject
	changed     map[object.Key]bool
}

type ownedObject struct {
	writer.Observed
	// span is zero unless the object is a Report.
	span span
}

// newOwnedCache starts a cache of the given fields. It runs until ctx ends or stop is called.
func (p *TermPublisher) newOwnedCache(ctx context.Context, resource object.Resource, fields ...writer.Field) *ownedCache {
	ctx, stop := context.WithCancel(ctx)
	c := &ownedCache{
		resource: resource, fields: fields, stop: stop,
		byNamespace: map[string]map[string]ownedObject{}, changed: map[object.Key]bool{},
	}
	reflector := &kube.Reflector{Client: p.config.Cluster, Target: kube.OwnedObjects(resource), Handler: c, PollInterval: ownedPollInterval}
	p.running.Go(func() { reflector.Run(ctx) })
	return c
}

func (c *ownedCache) observe(raw object.Raw) ownedObject {
	annotation := gjson.GetBytes(raw.Body, "metadata.annotations."+gjson.Escape(spanAnnotation))
	return ownedObject{Observed: writer.Observe(raw.Body, c.fields...), span: parseSpan(annotation.Str)}
}

func (c *ownedCache) BeginList(context.Context) error {
	c.listing = map[object.Key]ownedObject{}
	return nil
}

func (c *ownedCache) Page(_ context.Context, objects []object.Raw) error {
	for _, raw := range objects {
		c.listing[raw.Key] = c.observe(raw)
	}
	return nil
}

func (c *ownedCache) EndList() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for namespace, objects := range c.byNamespace {
		for name := range objects {
			c.remove(object.Key{Namespace: namespace, Name: name})
		}
	}
	for key, o := range c.listing {
		c.put(key, o)
	}
	c.listing = nil
}

func (c *ownedCache) Event(_ context.Context, eventType watch.EventType, raw object.Raw) error {
	o := c.observe(raw)
	c.mu.Lock()
	defer c.mu.Unlock()
	if eventType == watch.Deleted {
		c.remove(raw.Key)
	} else {
		c.put(raw.Key, o)
	}
	return nil
}

func (c *ownedCache) Health(health kube.Health) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.health = health
}

func (c *ownedCache) put(key object.Key, o ownedObject) {
	c.changed[key] = true
	if c.byNamespace[key.Namespace] == nil {
		c.byNamespace[key.Namespace] = map[string]ownedObject{}
	}
	c.byNamespace[key.Namespace][key.Name] = o
}

func (c *ownedCache) remove(key object.Key) {
	c.changed[key] = true
	delete(c.byNamespace[key.Namespace], key.Name)
	if len(c.byNamespace[key.Namespace]) == 0 {
		delete(c.byNamespace, key.Namespace)
	}
}

// in returns the objects in a namespace, by name.
func (c *ownedCache) in(namespace string) map[string]ownedObject {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.byNamespace[namespace])
}

// takeChanged returns the objects that may have changed or been deleted since the last call.
func (c *ownedCache) takeChanged() map[object.Key]writer.Observed {
	c.mu.Lock()
	defer c.mu.Unlock()
	changed := make(map[object.Key]writer.Observed, len(c.changed))
	for key := range c.changed {
		changed[key] = c.byNamespace[key.Namespace][key.Name].Observed
	}
	clear(c.changed)
	return changed
}

// synced reports whether all the caches are current. It replaces a topic's notes with the errors of those that are not.
func (p *TermPublisher) synced(topic string, caches ...*ownedCache) bool {
	all := true
	var notes []finding.Problem
	for _, c := range caches {
		c.mu.Lock()
		health := c.health
		c.mu.Unlock()
		all = all && health.Synced
		if health.Err != nil {
			notes = append(notes, finding.Note(finding.WriteFailed, finding.Component(topic),
				"they are not kept up to date: %v", health.Err))
		}
	}
	p.notes.set(topic, notes...)
	return all
}
