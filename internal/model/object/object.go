// Package object describes Kubernetes objects and resources as plain values,
// so that packages can pass them around without importing a client.
package object

import (
	"crypto/sha256"
	"encoding/base64"
)

// Key identifies an object within its kind.
type Key struct {
	Namespace string
	Name      string
}

func (k Key) String() string {
	if k.Namespace == "" {
		return k.Name
	}
	return k.Namespace + "/" + k.Name
}

// Raw is one version of an object, still encoded.
type Raw struct {
	Key
	// Body is the object's JSON, or nil when the object was deleted.
	Body []byte
	// Digest tells versions of the object apart.
	Digest Digest
}

// NewRaw returns the object with this body.
func NewRaw(key Key, body []byte) Raw { return Raw{Key: key, Body: body, Digest: Sum(body)} }

// Deleted reports whether r records the object's deletion.
func (r Raw) Deleted() bool { return r.Body == nil }

// Digest is a printable fingerprint of some content.
type Digest string

// Sum fingerprints content. The hash is cryptographic because whoever writes an
// object must not be able to make a change look like none.
func Sum(content []byte) Digest {
	sum := sha256.Sum256(content)
	return Digest(base64.RawURLEncoding.EncodeToString(sum[:15]))
}
