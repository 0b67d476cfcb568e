package ledger

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/klauspost/compress/s2"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// A partitioned stream's objects are in one hash, and its logs in one zset. The zset has each object once, with the score
// partition × 2^40 + the number of the object's last change. So a partition's log is a range of scores, and is compacted:
// it never has to be trimmed, and reading it from the start gives every object.
//
// A deleted object stays in the log until its evaluator has removed its findings. Two things follow from that:
//
//   - Once the partitions are synced, every object that has findings is in a log. So a new evaluator finds all of its findings.
//   - An object keeps its partition while it has findings, so no two evaluators ever write about one object.

// partitionFunctions is for the scripts on partitions.
//
//	keys:  keys.feed of the PartitionsID
//	fails: 'damaged'
const partitionFunctions = lengthFunctions + `
local bodies, log, info = unpack(KEYS, 9, 11)
local damage = findDamage(bodies, log, info)
if damage then return damage end
local span = 2^40
local function score(partition, number) return string.format('%.0f', partition * span + number) end
`

// PartitionsID names a stream's partitions in State.Feeds, in fences and in keys.
func PartitionsID(stream string) string { return stream + "#" }

// dictionaryBytes is how much of a kind's first objects becomes the dictionary with which each object is compressed.
const dictionaryBytes = 32 << 10

// codec compresses the objects of one stream under one epoch.
type codec struct {
	epoch      string
	dictionary *s2.Dict
}

// cachedCodec returns nil until loadCodec has been called for the epoch.
func (l *Ledger) cachedCodec(stream, epoch string) *codec {
	if cached, found := l.codecs.Load(stream); found && cached.(*codec).epoch == epoch {
		return cached.(*codec)
	}
	return nil
}

func (l *Ledger) loadCodec(stream, epoch, stored string) (*codec, error) {
	c := &codec{epoch: epoch, dictionary: s2.NewDict([]byte(stored))}
	if c.dictionary == nil {
		return nil, fmt.Errorf("the dictionary for %s %w", stream, errDamaged)
	}
	l.codecs.Store(stream, c)
	return c, nil
}

// newDictionary samples the objects evenly, because neighbours in a list are mostly alike.
func newDictionary(objects []object.Raw) []byte {
	size := 0
	for _, raw := range objects {
		size += len(raw.Body)
	}
	sample := make([]byte, s2.MinDictSize, dictionaryBytes)
	for i := 0; i < len(objects); i += 1 + size/dictionaryBytes {
		sample = append(sample, objects[i].Body[:min(len(objects[i].Body), dictionaryBytes-len(sample))]...)
	}
	return s2.MakeDict(sample, nil).Bytes()
}

// encode returns "" for a deletion. The size lets a script bound a page by what it takes once it is decompressed.
func (c *codec) encode(raw object.Raw, scratch *[]byte) string {
	if raw.Deleted() {
		return ""
	}
	*scratch = c.dictionary.Encode((*scratch)[:cap(*scratch)], raw.Body)
	return string(raw.Digest) + " " + strconv.Itoa(len(raw.Body)) + "\n" + string(*scratch)
}

// decode takes a member of the log and its entry. c may be nil if the stream has no dictionary.
func (c *codec) decode(member, entry string) (raw object.Raw, err error) {
	key := decodeKey(member)
	if entry == "" {
		return object.Raw{Key: key}, nil
	} else if c == nil {
		return raw, fmt.Errorf("the dictionary for %s %w", key, errDamaged)
	}
	header, compressed, _ := strings.Cut(entry, "\n")
	digest, _, _ := strings.Cut(header, " ")
	body, err := c.dictionary.Decode(nil, []byte(compressed))
	if err != nil {
		return raw, fmt.Errorf("the copy of %s %w", key, errDamaged)
	}
	return checkedRaw(key, body, digest)
}
