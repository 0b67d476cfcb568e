package policy

import (
	"context"
	"sync"
)

const (
	// memoBytes bounds each of a verdictMemo's two generations.
	memoBytes = 8 << 20
	// entryBytes is about what a passing verdict takes.
	entryBytes = 48
)

type verdictKey [16]byte

// verdictCache remembers the outcomes that were used lately. When the young generation
// is full it becomes the old one, and what is asked of the old one becomes young.
type verdictCache struct {
	mu sync.Mutex
	// A nil outcome is a pass that read no inventory.
	young, old map[verdictKey]*evalResult
	bytes      int
	claimed    map[verdictKey]chan struct{}
}

// get returns the outcome under the first key that has one.
func (c *verdictCache) get(keys ...verdictKey) (evalResult, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, key := range keys {
		found, known := c.young[key]
		if !known {
			if found, known = c.old[key]; known {
				c.add(key, found)
			}
		}
		if found != nil {
			return *found, true
		} else if known {
			return evalResult{}, true
		}
	}
	return evalResult{}, false
}

func (c *verdictCache) put(key verdictKey, found evalResult) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(found.violations)+len(found.inventory) == 0 {
		c.add(key, nil)
	} else if found.bytes() < memoBytes/16 {
		c.add(key, new(found))
	}
}

func (c *verdictCache) add(key verdictKey, found *evalResult) {
	if c.young == nil || c.bytes >= memoBytes {
		c.young, c.old, c.bytes = map[verdictKey]*evalResult{}, c.young, 0
	}
	if c.young[key], c.bytes = found, c.bytes+entryBytes; found != nil {
		c.bytes += found.bytes()
	}
}

func (r *evalResult) bytes() int {
	bytes := 2 * entryBytes
	for _, v := range r.violations {
		bytes += entryBytes + len(v.message) + len(v.details)
	}
	for _, path := range r.inventory {
		bytes += entryBytes + len(path)
	}
	return bytes
}

// claim waits for whoever has claimed the key, or else holds it until release is called.
// It does not wait once giveUp is closed.
func (c *verdictCache) claim(ctx context.Context, key verdictKey, giveUp <-chan struct{}) (release func()) {
	c.mu.Lock()
	done, taken := c.claimed[key]
	if !taken {
		if done = make(chan struct{}); c.claimed == nil {
			c.claimed = map[verdictKey]chan struct{}{}
		}
		c.claimed[key] = done
	}
	c.mu.Unlock()
	if taken {
		select {
		case <-done:
		case <-giveUp:
		case <-ctx.Done():
		}
		return func() {}
	}
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.claimed, key)
		close(done)
	}
}
