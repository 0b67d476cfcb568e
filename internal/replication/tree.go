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

// setDigest is a digest of a set, which follows it as members come and go.
type setDigest [4]uint64

func memberDigest(member string) (s setDigest) {
	hash := sha256.Sum256([]byte(member))
	for i := range s {
		s[i] = binary.LittleEndian.Uint64(hash[8*i:])
	}
	return s
}

// combine takes bits.Add64 or bits.Sub64.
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

// Tree is an immutable JSON document: values by name, within namespaces or without.
// It has no empty namespace, so equal content makes an equal document whatever its
// history. The zero value is empty.
type Tree struct {
	// branches has the values that have no namespace under "".
	branches map[string]*branch
	sum      setDigest
}

type branch struct{ leaves map[string]*leaf }

type leaf struct {
	body []byte
	sum  setDigest
}

// With returns the Tree after puts and deletions, sharing what they leave alone.
func (t *Tree) With(changes []object.Raw) *Tree {
	next := &Tree{branches: make(map[string]*branch, len(t.branches)), sum: t.sum}
	maps.Copy(next.branches, t.branches)
	for _, raw := range changes {
		var put *leaf
		if !raw.Deleted() {
			put = &leaf{body: raw.Body, sum: memberDigest(string(raw.Digest) + raw.Namespace + "/" + raw.Name)}
		}
		next.set(t, raw.Key, put)
	}
	if next.sum == t.sum {
		return t
	}
	return next
}

// set copies a branch before it changes one that the original has.
func (t *Tree) set(original *Tree, key object.Key, put *leaf) {
	b := t.branches[key.Namespace]
	old := b.leaf(key.Name)
	if old == put || (old != nil && put != nil && old.sum == put.sum) {
		return
	}
	switch b {
	case nil:
		b = &branch{leaves: map[string]*leaf{}}
	case original.branches[key.Namespace]:
		b = &branch{leaves: maps.Clone(b.leaves)}
	}
	if old != nil {
		t.sum.combine(old.sum, bits.Sub64)
		delete(b.leaves, key.Name)
	}
	if put != nil {
		t.sum.combine(put.sum, bits.Add64)
		b.leaves[key.Name] = put
	}
	if t.branches[key.Namespace] = b; len(b.leaves) == 0 {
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

// Digest is the same for equal content, in any process.
func (t *Tree) Digest() string { return t.sum.String() }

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

// Size is a little above the length of the document.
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

// closeObject drops the comma after the last member.
func closeObject(out []byte) []byte {
	if out[len(out)-1] == ',' {
		out = out[:len(out)-1]
	}
	return append(out, '}')
}
