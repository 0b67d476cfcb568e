package policy

import (
	"context"
	"sync"

	"k8s.io/utils/ptr"

	"github.com/shardkeeper/shardkeeper/internal/policy/engine"
)

const (
	// generationBytes bounds each of a verdictCache's two generations.
	generationBytes = 8 << 20
	// entryBytes is the approximate size of an entry for a pass.
	entryBytes = 48
)

type verdictKey [16]byte

// verdictCache holds recently used results. When the young generation is full, it replaces
// the old one. A hit in the old generation copies the entry to the young one.
type verdictCache struct {
	// parent is the cache that a forked Compiler also reads, or nil.
	parent *verdictCache

	mu sync.Mutex
	// A nil entry is a pass that read nothing from the inventory. Most entries are.
	young, old map[verdictKey]*engine.Result
	youngBytes int
	// locked has a channel for each key that is being evaluated.
	locked map[verdictKey]chan struct{}
}

// get returns the result for the first key that has one.
func (c *verdictCache) get(keys ...verdictKey) (result engine.Result, found bool) {
	if result, found = c.lookUp(keys, true); !found && c.parent != nil {
		return c.parent.lookUp(keys, false)
	}
	return result, found
}

func (c *verdictCache) lookUp(keys []verdictKey, refresh bool) (engine.Result, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, key := range keys {
		result, found := c.young[key]
		if !found {
			if result, found = c.old[key]; found && refresh {
				c.add(key, result)
			}
		}
		if found {
			return ptr.Deref(result, engine.Result{}), true
		}
	}
	return engine.Result{}, false
}

// put ignores a result that would evict too many others.
func (c *verdictCache) put(key verdictKey, result engine.Result) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(result.Violations)+len(result.Inventory) == 0 && result.Expires.IsZero() {
		c.add(key, nil)
	} else if resultBytes(&result) < generationBytes/16 {
		c.add(key, new(result))
	}
}

func (c *verdictCache) add(key verdictKey, result *engine.Result) {
	if c.young == nil || c.youngBytes >= generationBytes {
		c.old, c.young = c.young, map[verdictKey]*engine.Result{}
		c.youngBytes = 0
	}
	c.young[key] = result
	c.youngBytes += entryBytes + resultBytes(result)
}

func resultBytes(result *engine.Result) int {
	if result == nil {
		return 0
	}
	bytes := 2 * entryBytes
	for _, v := range result.Violations {
		bytes += entryBytes + len(v.Message) + len(v.Details)
	}
	for _, path := range result.Inventory {
		bytes += entryBytes + len(path)
	}
	return bytes
}

// lockKey holds a key until release is called. If another caller holds it, lockKey
// instead waits until that one releases it, giveUp is closed, or ctx ends.
func (c *verdictCache) lockKey(ctx context.Context, key verdictKey, giveUp <-chan struct{}) (release func()) {
	c.mu.Lock()
	released, taken := c.locked[key]
	if !taken {
		if c.locked == nil {
			c.locked = map[verdictKey]chan struct{}{}
		}
		released = make(chan struct{})
		c.locked[key] = released
	}
	c.mu.Unlock()
	if taken {
		select {
		case <-released:
		case <-giveUp:
		case <-ctx.Done():
		}
		return func() {}
	}
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.locked, key)
		close(released)
	}
}
