package tracker

import (
	"slices"
	"time"
)

// The queues of a workQueue, which Step serves in rotation.
const (
	// arrivals holds the objects that were just observed or supplied.
	arrivals = iota
	// withFindings holds the objects with an invalidated finding. There are few, and the change has most often fixed one,
	// so they do not wait behind the other objects.
	withFindings
	// withoutFindings holds all other objects that must be evaluated again.
	withoutFindings
	queueCount
)

// workQueue holds the objects that wait to be evaluated. An object is in each queue at most once,
// so one that changes all the time cannot starve the others.
type workQueue struct {
	queues [queueCount][]workItem
	// current is the queue that Step is serving, or served last.
	current int
	// missing holds the entries that must be evaluated and have no body.
	missing      map[*entry]struct{}
	missingSince time.Time
}

type workItem struct {
	*entry
	since time.Time
}

// Busy reports whether Step has work to do.
func (q *workQueue) Busy() bool {
	return slices.ContainsFunc(q.queues[:], func(queue []workItem) bool { return len(queue) > 0 })
}

// Backlog is how many objects wait to be evaluated.
func (q *workQueue) Backlog() int {
	waiting := len(q.missing)
	for _, queue := range q.queues {
		waiting += len(queue)
	}
	return waiting
}

// HasArrivals reports whether observed objects still wait to be evaluated. The Tracker holds their whole bodies,
// so a caller bounds memory by observing no more until this is false.
func (q *workQueue) HasArrivals() bool { return len(q.queues[arrivals]) > 0 }

// Oldest is the time of the oldest change that has not been evaluated, or zero.
func (q *workQueue) Oldest() (oldest time.Time) {
	if len(q.missing) > 0 {
		oldest = q.missingSince
	}
	for _, queue := range q.queues {
		if len(queue) > 0 && (oldest.IsZero() || queue[0].since.Before(oldest)) {
			oldest = queue[0].since
		}
	}
	return oldest
}

func (q *workQueue) addArrival(e *entry, at time.Time) {
	delete(q.missing, e)
	if !e.arrived {
		e.arrived = true
		q.queues[arrivals] = append(q.queues[arrivals], workItem{e, at})
	}
}

// schedule queues an entry to be evaluated again, or marks it as missing if that needs a body which it lacks.
func (t *Tracker) schedule(e *entry, now time.Time) {
	if e.arrived {
		return
	}
	if e.body == nil && t.needsBody(e) {
		if len(t.missing) == 0 {
			t.missingSince = now
		}
		t.missing[e] = struct{}{}
		return
	}
	delete(t.missing, e)
	if e.queued {
		return
	}
	queue := withoutFindings
	if slices.ContainsFunc(e.verdicts, func(v verdict) bool { return v.hasResults() && slices.Contains(e.invalidated, v.constraint()) }) {
		queue = withFindings
	}
	e.queued = true
	t.queues[queue] = append(t.queues[queue], workItem{e, now})
}
