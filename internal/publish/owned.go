package publish

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/tidwall/gjson"

	"github.com/shardkeeper/shardkeeper/internal/kube"
	"github.com/shardkeeper/shardkeeper/internal/kube/writer"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// ownedPollInterval is the time between lists of the pool's objects where they cannot be watched.
const ownedPollInterval = time.Minute

// ownedCache follows the objects of one kind that the pool has created. It keeps what
// the writer needs of them, and not their bodies. It is a cluster.Sink.
type ownedCache struct {
	resource object.Resource
	fields   []writer.Field
	stop     context.CancelFunc
	// listing is nil between lists. Only the stream's goroutine uses it.
	listing map[object.Key]ownedObject

	mu     sync.Mutex
	health kube.Health
	// byNamespace has no empty maps.
	byNamespace map[string]map[string]ownedObject
	changed     map[object.Key]bool
}

type ownedObject struct {
	writer.Observed
	// span is zero unless it is a Report.
	span span
}

// newOwnedCache goes on until ctx ends, or stop is called.
func newOwnedCache(ctx context.Context, running *sync.WaitGroup, client *kube.Client, resource object.Resource, fields ...writer.Field) *ownedCache {
	ctx, stop := context.WithCancel(ctx)
	o := &ownedCache{resource: resource, fields: fields, stop: stop, byNamespace: map[string]map[string]ownedObject{}, changed: map[object.Key]bool{}}
	running.Go(func() {
		(&kube.Reflector{Client: client, Target: kube.OwnedObjects(resource), Sink: o, PollInterval: ownedPollInterval}).Run(ctx)
	})
	return o
}

func (c *ownedCache) edit(edit func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	edit()
}

func (c *ownedCache) BeginList(context.Context) error {
	c.listing = map[object.Key]ownedObject{}
	return nil
}

func (c *ownedCache) Objects(_ context.Context, objects []object.Raw) error {
	for _, raw := range objects {
		var found ownedObject
		if !raw.Deleted() {
			found.Observed = writer.Observe(raw.Body, c.fields...)
			found.span = parseSpan(gjson.GetBytes(raw.Body, "metadata.annotations."+gjson.Escape(spanAnnotation)).Str)
		}
		if c.listing != nil {
			c.listing[raw.Key] = found
		} else {
			c.edit(func() { c.put(raw.Key, found) })
		}
	}
	return nil
}

func (c *ownedCache) EndList() {
	c.edit(func() {
		for namespace, objects := range c.byNamespace {
			for name := range objects {
				c.changed[object.Key{Namespace: namespace, Name: name}] = true
			}
		}
		clear(c.byNamespace)
		for key, found := range c.listing {
			c.put(key, found)
		}
	})
	c.listing = nil
}

func (c *ownedCache) Health(health kube.Health) { c.edit(func() { c.health = health }) }

func (c *ownedCache) put(key object.Key, found ownedObject) {
	c.changed[key] = true
	if !found.Exists() {
		if delete(c.byNamespace[key.Namespace], key.Name); len(c.byNamespace[key.Namespace]) == 0 {
			delete(c.byNamespace, key.Namespace)
		}
		return
	}
	if c.byNamespace[key.Namespace] == nil {
		c.byNamespace[key.Namespace] = map[string]ownedObject{}
	}
	c.byNamespace[key.Namespace][key.Name] = found
}

// state says whether the objects are known.
func (c *ownedCache) state() (health kube.Health) {
	c.edit(func() { health = c.health })
	return health
}

// unreadable is the note on objects that cannot be kept, since they cannot be followed.
func unreadable(subject string, health kube.Health) []finding.Problem {
	if health.Err == nil {
		return nil
	}
	return []finding.Problem{finding.Note(finding.WriteFailed, finding.Component(subject), "they are not kept up to date: %v", health.Err)}
}

// in returns those of a namespace, by name.
func (c *ownedCache) in(namespace string) (objects map[string]ownedObject) {
	c.edit(func() { objects = maps.Clone(c.byNamespace[namespace]) })
	return objects
}

// takeChanged returns those that may have changed or gone since the last call.
func (c *ownedCache) takeChanged() map[object.Key]writer.Observed {
	touched := map[object.Key]writer.Observed{}
	c.edit(func() {
		for key := range c.changed {
			touched[key] = c.byNamespace[key.Namespace][key.Name].Observed
		}
		clear(c.changed)
	})
	return touched
}
