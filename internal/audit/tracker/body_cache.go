package tracker

import (
	"bytes"
	"sync"
	"sync/atomic"

	"github.com/klauspost/compress/s2"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

const (
	// bodyCacheBytes bounds all cached bodies together, after compression.
	bodyCacheBytes = 64 << 20
	// maxCachedBodyBytes bounds one body, before compression.
	maxCachedBodyBytes = 128 << 10
)

// bodyCache compresses and accounts for the bodies that entries keep, so that an object can be evaluated again without
// being fetched. Objects of one kind are much alike, so the first of each kind is the dictionary for the others.
type bodyCache struct {
	freeBytes atomic.Int64
	// dictionaries holds a *s2.Dict for each object.Kind.
	dictionaries sync.Map
	// scratch holds a *[]byte for Encode, which needs room for the worst case.
	scratch sync.Pool
}

// add returns the compressed body, or nil if there is no room. Half of the cache is reserved for bodies that are
// neededSoon. The others are needed again only if a constraint is edited.
func (c *bodyCache) add(kind object.Kind, body []byte, neededSoon bool) []byte {
	if len(body) > maxCachedBodyBytes {
		return nil
	}
	dictionary, known := c.dictionaries.Load(kind)
	if !known {
		// The padding is for a body that is shorter than s2's minimum.
		dictionary, _ = c.dictionaries.LoadOrStore(kind, s2.MakeDict(append(make([]byte, s2.MinDictSize), body...), nil))
	}
	scratch, _ := c.scratch.Get().(*[]byte)
	if scratch == nil {
		scratch = new(make([]byte, s2.MaxEncodedLen(maxCachedBodyBytes)))
	}
	defer c.scratch.Put(scratch)
	compressed := dictionary.(*s2.Dict).Encode(*scratch, body)
	if free := c.freeBytes.Add(-int64(len(compressed))); free < 0 || (!neededSoon && free < bodyCacheBytes/2) {
		c.release(compressed)
		return nil
	}
	return bytes.Clone(compressed)
}

func (c *bodyCache) decompress(kind object.Kind, compressed []byte) ([]byte, error) {
	dictionary, _ := c.dictionaries.Load(kind)
	return dictionary.(*s2.Dict).Decode(nil, compressed)
}

func (c *bodyCache) release(compressed []byte) { c.freeBytes.Add(int64(len(compressed))) }
