package notify

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

// The queues of all targets together, and their alerts, each take up to maxStoredBytes. No target gets more than maxTargetBytes.
const maxStoredBytes, maxTargetBytes = 32 << 20, 8 << 20

// outbox holds what one target has yet to get. The planner adds to it, and the target's sender takes from it.
// It is safe for concurrent use.
type outbox struct {
	Target
	maxBytes int
	changed  loop.Notifier

	mu    sync.Mutex
	queue []*queued
	// alerts is keyed by ID. An alert that has ended stays until it has been sent so.
	alerts map[string]alert
	// alertsDue means that alerts has changed since it was last sent.
	alertsDue bool
	// unsaved holds the changes that the ledger lacks, by field.
	unsaved map[string]string

	lastDelivery time.Time
	err          error
	// dropped counts the notifications that the target has refused for good, in this term.
	dropped int
}

type queued struct {
	Notification
	field string
	bytes int
	// sendable is false until it is in the ledger. Otherwise the next leader could send it again under another ID.
	sendable bool
}

func newOutbox(target Target, targets int) *outbox {
	return &outbox{
		Target: target, maxBytes: min(maxStoredBytes/targets, maxTargetBytes), changed: loop.NewNotifier(),
		alerts: map[string]alert{}, unsaved: map[string]string{},
	}
}

func (o *outbox) queuePrefix() string { return "queue:" + o.Name + ":" }
func (o *outbox) alertPrefix() string { return "alert:" + o.Name + ":" }

func (o *outbox) takesAlerts() bool {
	_, is := o.receiver.(*alertmanager)
	return is
}

// load replaces the content by that of the ledger's fields, and removes those from stored.
func (o *outbox) load(stored map[string]string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.queue, o.alerts, o.unsaved, o.alertsDue = nil, map[string]alert{}, map[string]string{}, true
	o.err, o.dropped = nil, 0
	for _, field := range slices.Sorted(maps.Keys(stored)) {
		value := []byte(stored[field])
		var n Notification
		var a alert
		switch {
		case strings.HasPrefix(field, o.queuePrefix()) && json.Unmarshal(value, &n) == nil:
			o.queue = append(o.queue, &queued{Notification: n, field: field, bytes: len(value), sendable: true})
		case strings.HasPrefix(field, o.alertPrefix()) && o.takesAlerts() && json.Unmarshal(value, &a) == nil:
			o.alerts[a.id()] = a
		default:
			continue
		}
		delete(stored, field)
	}
}

// markAllUnsaved is for a ledger that has lost the content.
func (o *outbox) markAllUnsaved() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, q := range o.queue {
		o.unsaved[q.field] = encode(q.Notification)
	}
	for id, a := range o.alerts {
		o.unsaved[o.alertPrefix()+id] = encode(a)
	}
}

func encode[Value Notification | alert | state](value Value) string {
	encoded, _ := json.Marshal(value)
	return string(encoded)
}

// add queues a notification under a number that orders it. It reports false if there is no room.
func (o *outbox) add(n Notification, number int64) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	value, bytes := encode(n), 0
	for _, q := range o.queue {
		bytes += q.bytes
	}
	// A gap may be the loss of the ledger itself. Its ID does not depend on having been stored.
	aboutGap := n.Type == Incomplete || n.Type == Complete
	if bytes+len(value) > o.maxBytes && len(o.queue) > 0 {
		return false
	}
	q := &queued{Notification: n, field: fmt.Sprintf("%s%016x", o.queuePrefix(), number), bytes: len(value), sendable: aboutGap}
	o.queue, o.unsaved[q.field] = append(o.queue, q), value
	o.changed.Notify()
	return true
}

func (o *outbox) clear() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, q := range o.queue {
		o.unsaved[q.field] = ""
	}
	o.queue = nil
}

// next returns the first that may be sent, or nil.
func (o *outbox) next() *queued {
	o.mu.Lock()
	defer o.mu.Unlock()
	if i := slices.IndexFunc(o.queue, func(q *queued) bool { return q.sendable }); i >= 0 {
		return o.queue[i]
	}
	return nil
}

func (o *outbox) remove(sent *queued, dropped bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.queue, o.unsaved[sent.field] = slices.DeleteFunc(o.queue, func(q *queued) bool { return q == sent }), ""
	if dropped {
		o.dropped++
	}
}

// changes returns what the ledger lacks. Its caller must pass that to saved once it is stored.
func (o *outbox) changes() map[string]string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return maps.Clone(o.unsaved)
}

func (o *outbox) saved(changes map[string]string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	maps.DeleteFunc(o.unsaved, func(field, value string) bool {
		stored, found := changes[field]
		return found && stored == value
	})
	for _, q := range o.queue {
		if _, unsaved := o.unsaved[q.field]; !unsaved && !q.sendable {
			q.sendable = true
			o.changed.Notify()
		}
	}
}

// setResult records how an attempt to send has ended.
func (o *outbox) setResult(err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.err = err; err == nil {
		o.lastDelivery = time.Now().UTC().Truncate(time.Second)
	}
}

func (o *outbox) status() (status pool.TargetStatus, dropped int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	status = pool.TargetStatus{Name: o.Name, Type: o.receiver.kind(), Queued: len(o.queue), LastDelivery: o.lastDelivery}
	if o.err != nil {
		status.Error = o.err.Error()
	}
	return status, o.dropped
}
