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

// verdictMemo remembers the outcomes that were used lately. When the young generation
// is full it becomes the old one, and what is asked of the old one becomes young.
type verdictMemo struct {
	mu sync.Mutex
	// A nil outcome is a pass that read no inventory.
	young, old map[verdictKey]*outcome
	bytes      int
	claimed    map[verdictKey]chan struct{}
}

// get returns the outcome under the first key that has one.
func (m *verdictMemo) get(keys ...verdictKey) (outcome, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, key := range keys {
		found, known := m.young[key]
		if !known {
			if found, known = m.old[key]; known {
				m.add(key, found)
			}
		}
		if found != nil {
			return *found, true
		} else if known {
			return outcome{}, true
		}
	}
	return outcome{}, false
}

func (m *verdictMemo) put(key verdictKey, found outcome) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(found.violations)+len(found.inventory) == 0 {
		m.add(key, nil)
	} else if found.bytes() < memoBytes/16 {
		m.add(key, new(found))
	}
}

func (m *verdictMemo) add(key verdictKey, found *outcome) {
	if m.young == nil || m.bytes >= memoBytes {
		m.young, m.old, m.bytes = map[verdictKey]*outcome{}, m.young, 0
	}
	if m.young[key], m.bytes = found, m.bytes+entryBytes; found != nil {
		m.bytes += found.bytes()
	}
}

func (o *outcome) bytes() int {
	bytes := 2 * entryBytes
	for _, v := range o.violations {
		bytes += entryBytes + len(v.message) + len(v.details)
	}
	for _, path := range o.inventory {
		bytes += entryBytes + len(path)
	}
	return bytes
}

// claim waits for whoever has claimed the key, or else holds it until release is called.
// It does not wait once giveUp is closed.
func (m *verdictMemo) claim(ctx context.Context, key verdictKey, giveUp <-chan struct{}) (release func()) {
	m.mu.Lock()
	done, taken := m.claimed[key]
	if !taken {
		if done = make(chan struct{}); m.claimed == nil {
			m.claimed = map[verdictKey]chan struct{}{}
		}
		m.claimed[key] = done
	}
	m.mu.Unlock()
	if taken {
		select {
		case <-done:
		case <-giveUp:
		case <-ctx.Done():
		}
		return func() {}
	}
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.claimed, key)
		close(done)
	}
}
