package externaldata

import (
	"time"

	"k8s.io/utils/lru"
)

const (
	// cacheBytes bounds the cached answers of one Provider.
	cacheBytes = 32 << 20
	// failureTTL lets the objects that make the same call share one failed request.
	failureTTL = time.Second
)

// cacheKey is one key of a provider, or with wholeCall the ID of a call whose answer could not be divided by key.
type cacheKey struct {
	text      string
	wholeCall bool
}

// freshness says which cached answers will do: those that had not expired at a time.
type freshness struct {
	at time.Time
	Options
}

// answerCache drops the least recently used answers beyond cacheBytes. It is not safe for concurrent use.
type answerCache struct {
	entries *lru.Cache
	bytes   int
}

func newAnswerCache() *answerCache {
	c := &answerCache{}
	c.entries = lru.NewWithEvictionFunc(0, func(key lru.Key, value any) { c.bytes -= entryBytes(key.(cacheKey), value.(*answer)) })
	return c
}

func entryBytes(key cacheKey, a *answer) int { return itemBytes + len(key.text) + a.bytes() }

func (c *answerCache) put(key cacheKey, a *answer) {
	c.entries.Remove(key)
	c.entries.Add(key, a)
	for c.bytes += entryBytes(key, a); c.bytes > cacheBytes; {
		c.entries.RemoveOldest()
	}
}

// get returns nil if there is no fresh answer.
func (c *answerCache) get(key cacheKey, fresh freshness) *answer {
	value, found := c.entries.Get(key)
	if !found {
		return nil
	}
	a, ttl := value.(*answer), fresh.TTL
	if a.failure != "" {
		ttl = failureTTL
	}
	if a.received.Add(ttl).Before(fresh.at) {
		return nil
	}
	return a
}

// assemble joins the answers for some keys, in their order. The result is as old as the oldest of them.
// It returns nil if one is missing.
func (c *answerCache) assemble(keys []string, fresh freshness) *answer {
	if fresh.WholeCalls {
		return nil
	}
	joined := &answer{}
	for i, key := range keys {
		part := c.get(cacheKey{text: key}, fresh)
		if part == nil {
			return nil
		}
		if i == 0 || part.received.Before(joined.received) {
			joined.received, joined.status = part.received, part.status
		}
		joined.items = append(joined.items, part.items...)
	}
	return joined
}
