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

// ownInterval is the time between lists of the pool's objects where they cannot be watched.
const ownInterval = time.Minute

// ownObjects follows the objects of one kind that the pool has created. It keeps what
// the writer needs of them, and not their bodies. It is a cluster.Sink.
type ownObjects struct {
	resource object.Resource
	fields   []writer.Field
	stop     context.CancelFunc
	// listing is nil between lists. Only the stream's goroutine uses it.
	listing map[object.Key]ownObject

	mu     sync.Mutex
	health kube.Health
	// byNamespace has no empty maps.
	byNamespace map[string]map[string]ownObject
	touched     map[object.Key]bool
}

type ownObject struct {
	writer.Seen
	// span is zero unless it is a Report.
	span span
}

// followOwn goes on until ctx ends, or stop is called.
func followOwn(ctx context.Context, running *sync.WaitGroup, client *kube.Client, resource object.Resource, fields ...writer.Field) *ownObjects {
	ctx, stop := context.WithCancel(ctx)
	o := &ownObjects{resource: resource, fields: fields, stop: stop, byNamespace: map[string]map[string]ownObject{}, touched: map[object.Key]bool{}}
	running.Go(func() {
		(&kube.Stream{Client: client, Target: kube.Own(resource), Sink: o, Interval: ownInterval}).Run(ctx)
	})
	return o
}

func (o *ownObjects) edit(edit func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	edit()
}

func (o *ownObjects) BeginList(context.Context) error {
	o.listing = map[object.Key]ownObject{}
	return nil
}

func (o *ownObjects) Objects(_ context.Context, objects []object.Raw) error {
	for _, raw := range objects {
		var found ownObject
		if !raw.Deleted() {
			found.Seen = writer.Observe(raw.Body, o.fields...)
			found.span = parseSpan(gjson.GetBytes(raw.Body, "metadata.annotations."+gjson.Escape(spanAnnotation)).Str)
		}
		if o.listing != nil {
			o.listing[raw.Key] = found
		} else {
			o.edit(func() { o.put(raw.Key, found) })
		}
	}
	return nil
}

func (o *ownObjects) EndList() {
	o.edit(func() {
		for namespace, objects := range o.byNamespace {
			for name := range objects {
				o.touched[object.Key{Namespace: namespace, Name: name}] = true
			}
		}
		clear(o.byNamespace)
		for key, found := range o.listing {
			o.put(key, found)
		}
	})
	o.listing = nil
}

func (o *ownObjects) Health(health kube.Health) { o.edit(func() { o.health = health }) }

func (o *ownObjects) put(key object.Key, found ownObject) {
	o.touched[key] = true
	if !found.Exists() {
		if delete(o.byNamespace[key.Namespace], key.Name); len(o.byNamespace[key.Namespace]) == 0 {
			delete(o.byNamespace, key.Namespace)
		}
		return
	}
	if o.byNamespace[key.Namespace] == nil {
		o.byNamespace[key.Namespace] = map[string]ownObject{}
	}
	o.byNamespace[key.Namespace][key.Name] = found
}

// state says whether the objects are known.
func (o *ownObjects) state() (health kube.Health) {
	o.edit(func() { health = o.health })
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
func (o *ownObjects) in(namespace string) (objects map[string]ownObject) {
	o.edit(func() { objects = maps.Clone(o.byNamespace[namespace]) })
	return objects
}

// takeTouched returns those that may have changed or gone since the last call.
func (o *ownObjects) takeTouched() map[object.Key]writer.Seen {
	touched := map[object.Key]writer.Seen{}
	o.edit(func() {
		for key := range o.touched {
			touched[key] = o.byNamespace[key.Namespace][key.Name].Seen
		}
		clear(o.touched)
	})
	return touched
}
