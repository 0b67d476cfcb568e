// Package shard maps slices of a cluster to shards, and shards to workers.
//
// Everything here is a pure function of its arguments, and hashes are the same
// in every process and release. Callers own time, storage and fencing.
package shard

import "github.com/cespare/xxhash/v2"

// DefaultCount is the default of --shards.
const DefaultCount = 128

// ID numbers a shard, from zero.
type ID int

// Slice is one list-and-watch stream: a kind in one namespace, or, when
// Namespace is empty, in all of them.
type Slice struct {
	Group     string
	Version   string
	Kind      string
	Namespace string
}

// Shard returns the shard that holds the slice, out of count shards.
func (s Slice) Shard(count int) ID {
	var digest xxhash.Digest
	digest.Reset()
	for _, part := range [...]string{s.Group, s.Version, s.Kind, s.Namespace} {
		_, _ = digest.WriteString(part)
		_, _ = digest.WriteString("\x00")
	}
	return ID(digest.Sum64() % uint64(count))
}

// String is unique for each slice, as in "apps/v1/Deployment@shop".
func (s Slice) String() string {
	name := s.Version + "/" + s.Kind
	if s.Group != "" {
		name = s.Group + "/" + name
	}
	if s.Namespace != "" {
		name += "@" + s.Namespace
	}
	return name
}
