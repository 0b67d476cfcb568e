package externaldata

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

const (
	// maxRequests bounds the concurrent requests to one Provider.
	maxRequests = 4
	// batchDelay lets the calls of other objects join a request, until it has maxBatchKeys or maxBatchBytes.
	batchDelay    = 10 * time.Millisecond
	maxBatchKeys  = 100
	maxBatchBytes = 256 << 10
	// maxQueuedBytes bounds the keys that wait for one Provider.
	maxQueuedBytes = 64 << 20
	// After outageRequests in a row have had no response, all calls fail at once for a pause that grows up to maxOutagePause.
	// Otherwise a provider that hangs would cost one timeout for each object.
	outageRequests = 8
	maxOutagePause = 15 * time.Second
)

// call is one list of keys that Sessions wait for.
type call struct {
	id   cacheKey
	keys []string
	// fresh is that of the latest Session to have joined.
	fresh   freshness
	waiters map[*Session]struct{}
}

func keyBytes(keys []string) int {
	const headerBytes = 16
	bytes := itemBytes
	for _, key := range keys {
		bytes += headerBytes + len(key)
	}
	return bytes
}

// endpoint queues and batches the calls to one version of a Provider. It has goroutines only while calls wait.
//
// A call first shares a request with others. If that leaves it without a plain answer for each key, it is sent alone and
// unchanged, as Gatekeeper would send it. So one object's keys never decide another object's answer.
type endpoint struct {
	sender *sender

	mu    sync.Mutex
	cache *answerCache
	// calls holds those that are in shared, in alone or in a request.
	calls         map[cacheKey]*call
	queuedBytes   int
	shared, alone []*call
	senders       int
	// batchKeys shrinks when a request is too much for the provider, and slowly grows back.
	batchKeys int
	// unanswered counts the lone requests without a response since the last response. outage is the answer until outageEnd.
	unanswered int
	outage     *answer
	outageEnd  time.Time
	stats      Stats
}

func newEndpoint(s *sender) *endpoint {
	return &endpoint{sender: s, cache: newAnswerCache(), calls: map[cacheKey]*call{}, batchKeys: maxBatchKeys}
}

// lookUp returns an answer, or else the call that the Session now waits for.
func (e *endpoint) lookUp(s *Session, keys []string) (*answer, *call) {
	encoded, _ := json.Marshal(keys)
	id := cacheKey{text: string(object.Sum(encoded)), wholeCall: true}
	e.mu.Lock()
	defer e.mu.Unlock()
	if a := e.cache.assemble(keys, s.fresh); a != nil {
		return a, nil
	}
	if a := e.cache.get(id, s.fresh); a != nil {
		return a, nil
	}
	if time.Now().Before(e.outageEnd) {
		return e.outage, nil
	}
	c := e.calls[id]
	if c == nil {
		if e.queuedBytes > maxQueuedBytes {
			why := fmt.Sprintf("more than the limit of %d MiB of keys wait for it", maxQueuedBytes>>20)
			return &answer{status: http.StatusInternalServerError, systemError: sendError + why, failure: why}, nil
		}
		c = &call{id: id, keys: keys, waiters: map[*Session]struct{}{}}
		if e.calls[id] = c; s.fresh.WholeCalls {
			e.alone = append(e.alone, c)
		} else {
			e.shared = append(e.shared, c)
		}
		e.queuedBytes += keyBytes(keys)
		e.startSenders()
	}
	if c.waiters[s] = struct{}{}; s.fresh.at.After(c.fresh.at) {
		c.fresh = s.fresh
	}
	return nil, c
}

// leave takes a Session off a call. A call that nobody waits for is not sent.
func (e *endpoint) leave(s *Session, c *call) {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(c.waiters, s)
}

func (e *endpoint) startSenders() {
	for wanted := min(maxRequests, e.senders+len(e.shared)+len(e.alone)); e.senders < wanted; e.senders++ {
		time.AfterFunc(batchDelay, e.sendAll)
	}
}

// sendAll makes requests until no call is queued.
func (e *endpoint) sendAll() {
	e.mu.Lock()
	defer e.mu.Unlock()
	for len(e.shared)+len(e.alone) > 0 {
		calls, keys := e.nextRequest()
		if len(calls) == 0 {
			continue
		}
		e.mu.Unlock()
		start := time.Now()
		a := e.sender.send(context.Background(), keys)
		a.received = time.Now()
		e.mu.Lock()
		e.count(a, len(keys), a.received.Sub(start))
		e.deliver(a, calls, keys)
	}
	e.senders--
}

// nextRequest takes calls from the queues, and returns the keys to send for them.
func (e *endpoint) nextRequest() (calls []*call, keys []string) {
	if len(e.alone) > 0 {
		// The order is random, so that keys on which the provider always hangs cannot always keep it from the others.
		last, i := len(e.alone)-1, rand.N(len(e.alone))
		e.alone[i], e.alone[last] = e.alone[last], e.alone[i]
		c := pop(&e.alone)
		if len(c.waiters) == 0 {
			e.finish(c)
			return nil, nil
		}
		return []*call{c}, c.keys
	}
	// The newest call comes first, so that a change does not wait behind a whole audit.
	included, bytes := map[string]bool{}, 0
	for len(e.shared) > 0 && len(keys) < e.batchKeys && bytes < maxBatchBytes {
		c := pop(&e.shared)
		if len(c.waiters) == 0 || e.cache.assemble(c.keys, c.fresh) != nil {
			e.finish(c)
			continue
		}
		calls = append(calls, c)
		for _, key := range c.keys {
			if !included[key] && e.cache.get(cacheKey{text: key}, c.fresh) == nil {
				included[key], keys, bytes = true, append(keys, key), bytes+len(key)
			}
		}
	}
	return calls, keys
}

func pop(calls *[]*call) *call {
	last := len(*calls) - 1
	c := (*calls)[last]
	*calls = slices.Delete(*calls, last, last+1)
	return c
}

// deliver caches the answer to a request, and finishes or queues again each of its calls.
func (e *endpoint) deliver(a *answer, calls []*call, keys []string) {
	for key, part := range a.byKey(keys) {
		e.cache.put(cacheKey{text: key}, part)
	}
	if !a.unreachable {
		e.unanswered, e.outageEnd = 0, time.Time{}
	}
	if a.overloaded && len(calls) > 1 {
		e.batchKeys = max(1, min(e.batchKeys, len(keys)/2))
	} else if a.failure == "" && len(keys) >= e.batchKeys {
		e.batchKeys = min(e.batchKeys+1, maxBatchKeys)
	}
	for _, c := range calls {
		switch {
		case e.cache.assemble(c.keys, c.fresh) != nil:
			e.finish(c)
		case slices.Equal(c.keys, keys):
			e.cache.put(c.id, a)
			e.finish(c)
			if a.unreachable {
				e.unanswered++
			}
		default:
			e.alone = append(e.alone, c)
		}
	}
	if a.unreachable && e.unanswered >= outageRequests {
		e.outage, e.outageEnd = a, a.received.Add(loop.Backoff(e.unanswered-outageRequests+1, time.Second, maxOutagePause))
		for _, c := range slices.Concat(e.shared, e.alone) {
			e.cache.put(c.id, a)
			e.finish(c)
		}
		e.shared, e.alone = nil, nil
	}
	e.startSenders()
}

func (e *endpoint) finish(c *call) {
	delete(e.calls, c.id)
	e.queuedBytes -= keyBytes(c.keys)
	for s := range c.waiters {
		s.notify()
	}
	c.waiters = nil
}

func (e *endpoint) count(a *answer, keys int, took time.Duration) {
	if a.failure == "" {
		e.stats.Answered++
	} else {
		e.stats.Failed++
	}
	e.stats.Keys += keys
	e.stats.Time += took
}

func (e *endpoint) currentStats() Stats {
	e.mu.Lock()
	defer e.mu.Unlock()
	stats := e.stats
	stats.Waiting, stats.CacheBytes = len(e.calls), e.cache.bytes
	return stats
}
