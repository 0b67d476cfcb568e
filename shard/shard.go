// Package shard maps kinds and objects to shards, and shards to workers.
//
// Everything here is a pure function of its arguments, and hashes are the same
// in every process and release. Callers own time, storage and fencing.
package shard

import "github.com/cespare/xxhash/v2"

// DefaultCount is the default of --shards.
const DefaultCount = 128

// ID numbers a shard, from zero.
type ID int

// OfKind returns the shard in which a kind is read, out of count shards.
func OfKind(group, version, kind string, count int) ID {
	return hash(count, group, version, kind, "")
}

func hash(count int, parts ...string) ID {
	var digest xxhash.Digest
	digest.Reset()
	for _, part := range parts {
		_, _ = digest.WriteString(part)
		_, _ = digest.WriteString("\x00")
	}
	return ID(digest.Sum64() % uint64(count))
}
