package replication

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"maps"
	"math/bits"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// setDigest is the sum of the SHA-256 hashes of a set's members, so adding or removing one takes constant time.
type setDigest [4]uint64

func memberDigest(member string) (s setDigest) {
	hash := sha256.Sum256([]byte(member))
	for i := range s {
		s[i] = binary.LittleEndian.Uint64(hash[8*i:])
	}
	return s
}

// combine adds a member with bits.Add64, or removes it with bits.Sub64.
func (d *setDigest) combine(other setDigest, operation func(x, y, carry uint64) (uint64, uint64)) {
	var carry uint64
	for i := range d {
		d[i], carry = operation(d[i], other[i], carry)
	}
}

func (d setDigest) String() string {
	var encoded []byte
	for _, word := range d {
		encoded = binary.LittleEndian.AppendUint64(encoded, word)
	}
	hash := sha256.Sum256(encoded)
	return base64.RawURLEncoding.EncodeToString(hash[:15])
}

// Tree is an immutable JSON object: {namespace: {name: value}}, or {name: value} for keys without a namespace.
// It drops a namespace with its last value, so the JSON does not depend on history. The zero value is empty.
type Tree struct {
	// branches is keyed by namespace.
	branches map[string]*branch
	digest   setDigest
}

type branch struct{ leaves map[string]*leaf }

type leaf struct {
	body   []byte
	digest setDigest
}

// With returns the Tree after puts and deletions. It shares what they leave alone, and is t itself if nothing changes.
func (t *Tree) With(changes []object.Raw) *Tree {
	next := &Tree{branches: make(map[string]*branch, len(t.branches)), digest: t.digest}
	maps.Copy(next.branches, t.branches)
	for _, raw := range changes {
		var put *leaf
		if !raw.Deleted() {
			put = &leaf{body: raw.Body, digest: memberDigest(string(raw.Digest) + raw.Namespace + "/" + raw.Name)}
		}
		next.set(t, raw.Key, put)
	}
	if next.digest == t.digest {
		return t
	}
	return next
}

// set puts a leaf, or deletes one if put is nil. A branch that is shared with the original is copied first.
func (t *Tree) set(original *Tree, key object.Key, put *leaf) {
	b := t.branches[key.Namespace]
	old := b.leaf(key.Name)
	if old == put || (old != nil && put != nil && old.digest == put.digest) {
		return
	}
	switch b {
	case nil:
		b = &branch{leaves: map[string]*leaf{}}
	case original.branches[key.Namespace]:
		b = &branch{leaves: maps.Clone(b.leaves)}
	}
	if old != nil {
		t.digest.combine(old.digest, bits.Sub64)
		delete(b.leaves, key.Name)
	}
	if put != nil {
		t.digest.combine(put.digest, bits.Add64)
		b.leaves[key.Name] = put
	}
	t.branches[key.Namespace] = b
	if len(b.leaves) == 0 {
		delete(t.branches, key.Namespace)
	}
}

func (b *branch) leaf(name string) *leaf {
	if b == nil {
		return nil
	}
	return b.leaves[name]
}

// Keys yields the key of each value, in no order.
func (t *Tree) Keys(yield func(object.Key) bool) {
	for namespace, b := range t.branches {
		for name := range b.leaves {
			if !yield(object.Key{Namespace: namespace, Name: name}) {
				return
			}
		}
	}
}

// Value returns the JSON under a key that the Tree has.
func (t *Tree) Value(key object.Key) []byte { return t.branches[key.Namespace].leaves[key.Name].body }

// Empty reports whether the Tree has no value.
func (t *Tree) Empty() bool { return len(t.branches) == 0 }

// Digest is the same for equal content, in any process. OPAs store it, so it must not change between releases.
func (t *Tree) Digest() string { return t.digest.String() }

// AppendJSON appends the document.
func (t *Tree) AppendJSON(out []byte) []byte {
	out = append(out, '{')
	for namespace, b := range t.branches {
		if namespace == "" {
			out = b.appendMembers(out)
		} else {
			out = append(b.appendJSON(appendName(out, namespace)), ',')
		}
	}
	return closeObject(out)
}

// Size estimates the length of the JSON, for allocating a buffer.
func (t *Tree) Size() int {
	size := 2
	for namespace, b := range t.branches {
		size += len(namespace) + 6
		for name, l := range b.leaves {
			size += len(name) + len(l.body) + 4
		}
	}
	return size
}

// UnsharedBytes estimates the memory that t holds and another Tree does not.
func (t *Tree) UnsharedBytes(other *Tree) int {
	const mapEntryBytes, leafBytes = 48, 64
	if t == other {
		return 0
	}
	size := len(t.branches) * mapEntryBytes
	for namespace, b := range t.branches {
		theirs := other.branches[namespace]
		if theirs == b {
			continue
		}
		size += len(b.leaves) * mapEntryBytes
		for name, l := range b.leaves {
			if theirs.leaf(name) != l {
				size += leafBytes + len(name) + len(l.body)
			}
		}
	}
	return size
}

func (b *branch) appendJSON(out []byte) []byte { return closeObject(b.appendMembers(append(out, '{'))) }

func (b *branch) appendMembers(out []byte) []byte {
	for name, l := range b.leaves {
		out = append(append(appendName(out, name), l.body...), ',')
	}
	return out
}

func (l *leaf) appendJSON(out []byte) []byte { return append(out, l.body...) }

func appendName(out []byte, name string) []byte {
	quoted, _ := json.Marshal(name)
	return append(append(out, quoted...), ':')
}

// closeObject ends an object, dropping the comma after its last member.
func closeObject(out []byte) []byte {
	if out[len(out)-1] == ',' {
		out = out[:len(out)-1]
	}
	return append(out, '}')
}
