package shard

import "strings"

const (
	// The API server completes a generateName with this many characters, from this alphabet.
	suffixLength   = 5
	suffixAlphabet = "bcdfghjklmnpqrstvwxz2456789"
)

// Placement names the two partitions that may hold an object. A partitioned kind has one partition in each shard.
type Placement struct {
	// Home is the same for all Pods of a workload, so that one evaluator's cached results serve them all.
	Home ID
	// Overflow takes the object if its Home is much fuller than the others, so that a huge workload spreads.
	Overflow ID
}

// Place returns the Placement of an object, among count partitions.
func Place(kind, namespace, name string, count int) Placement {
	return Placement{Home: hash(count, kind, namespace, workloadOf(kind, name)), Overflow: hash(count, kind, namespace, name)}
}

// workloadOf removes a generated suffix from a name, or the ordinal from that of a StatefulSet's Pod.
func workloadOf(kind, name string) string {
	if start := len(name) - suffixLength; start > 0 && strings.Trim(name[start:], suffixAlphabet) == "" {
		return name[:start]
	}
	if kind == "Pod" {
		return strings.TrimRight(name, "0123456789")
	}
	return name
}
