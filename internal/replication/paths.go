package replication

import (
	"slices"
	"strings"
)

const (
	// MarkerRoot is where an OPA keeps our markers, under data. Their names start with an underscore,
	// which no ConfigMap's can, so the data of a namespace called shardkeeper fits beside them.
	MarkerRoot = "shardkeeper"
	// BundleMarkers is the child of MarkerRoot that holds each bundle's revision and readiness.
	BundleMarkers = "_bundles"
	// PushMarker is the child of MarkerRoot that holds the pushers' record.
	PushMarker = "_push"
	// systemPackage is the parent of the documents that OPA itself reads and writes.
	systemPackage = "system"
)

// Overlap reports whether one path is at, above or below another.
func Overlap(a, b []string) bool {
	n := min(len(a), len(b))
	return slices.Equal(a[:n], b[:n])
}

func childPath(path []string, name string) []string { return append(slices.Clip(path), name) }

func overlapsChild(path []string, parent string, children ...string) bool {
	return path[0] == parent && (len(path) == 1 || slices.Contains(children, path[1]))
}

// writtenByOPA reports whether a path overlaps OPA's records of its version and bundles.
func writtenByOPA(path []string) bool {
	return overlapsChild(path, systemPackage, "bundle", "bundles", "modules", "version")
}

// usedByOPA is writtenByOPA, and also counts the policies that OPA evaluates by itself.
func usedByOPA(path []string) bool {
	return writtenByOPA(path) || overlapsChild(path, systemPackage, "authz", "health", "log", mainRule)
}

// canBeRoot reports whether a path can be a bundle's root. OPA trims, splits and percent-decodes roots.
func canBeRoot(path []string) bool {
	return !slices.ContainsFunc(path, func(step string) bool { return strings.Trim(step, ".") == "" || strings.ContainsAny(step, "/%") })
}
