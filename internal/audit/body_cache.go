package audit

import (
	"bytes"
	"sync"
	"sync/atomic"

	"github.com/klauspost/compress/s2"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// Limits on the objects that Trackers keep for judging again: all of them compressed, and one as it is.
const (
	bodyCacheBytes     = 64 << 20
	maxCachedBodyBytes = 128 << 10
)

// bodyCache is the room for kept bodies. Objects of one kind are much alike, so each is
// compressed against the first.
type bodyCache struct {
	freeBytes atomic.Int64
	// dictionaries holds a *s2.Dict for each object.Kind.
	dictionaries sync.Map
}

// put returns what to keep of a body, or nil if there is no room. One that is not
// needed until a constraint is edited leaves half for those that are.
func (c *bodyCache) put(kind object.Kind, body []byte, needed bool) []byte {
	if len(body) > maxCachedBodyBytes {
		return nil
	}
	dictionary, known := c.dictionaries.Load(kind)
	if !known {
		// A body may be shorter than a dictionary must be.
		dictionary, _ = c.dictionaries.LoadOrStore(kind, s2.MakeDict(append(make([]byte, s2.MinDictSize), body...), nil))
	}
	packed := dictionary.(*s2.Dict).Encode(nil, body)
	if left := c.freeBytes.Add(-int64(len(packed))); left < 0 || (!needed && left < bodyCacheBytes/2) {
		c.release(packed)
		return nil
	}
	// Encode leaves room for the worst case.
	return bytes.Clone(packed)
}

// unpack returns the body that put was given.
func (c *bodyCache) unpack(kind object.Kind, packed []byte) ([]byte, error) {
	dictionary, _ := c.dictionaries.Load(kind)
	return dictionary.(*s2.Dict).Decode(nil, packed)
}

func (c *bodyCache) release(packed []byte) { c.freeBytes.Add(int64(len(packed))) }
