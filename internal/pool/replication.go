package pool

import (
	"slices"
	"strings"
)

// Replication says what OPAs are to hold, and which feeds that comes from.
type Replication struct {
	Sources []Source `json:"sources"`
	// Unresolved means that Sources may be incomplete, so a missing source must not be removed from any OPA.
	Unresolved bool `json:"unresolved,omitempty"`
}

// Role says how a source's objects are loaded into an OPA.
type Role string

// The roles of sources.
const (
	// RoleObjects is for objects that are copied as they are.
	RoleObjects Role = "objects"
	// RolePolicies and RoleData are for ConfigMaps whose keys are policies or data.
	RolePolicies Role = "policies"
	RoleData     Role = "data"
)

// Source is one feed, and its place in an OPA.
type Source struct {
	Role Role `json:"role"`
	// Path is a resource's path under data. For ConfigMaps it is their namespace, or empty for all.
	Path []string `json:"path"`
	// Stream is the ID of the stream. It is empty when the source exists and cannot be read.
	Stream string `json:"stream"`
	// Optional means that the cluster does not serve the source, and that an OPA counts as loaded without it.
	Optional bool `json:"optional,omitempty"`
}

// ID is unique in a Replication, and is a prefix of the ID of everything that comes from the source.
func (s Source) ID() string { return PathID(s.Role, s.Path...) }

// PathID names a place in an OPA, as in "objects:/kubernetes/pods/".
func PathID(role Role, path ...string) string {
	return string(role) + ":/" + strings.Join(append(slices.Clip(path), ""), "/")
}

// OPAStatus is the state of one OPA that the pool feeds.
type OPAStatus struct {
	// ID is a pushed OPA's URL, or the ID in a status report.
	ID string `json:"id"`
	// Bundle is empty for a pushed OPA.
	Bundle   string `json:"bundle,omitempty"`
	Revision string `json:"revision"`
	// Loaded means that it has some version of every resource, policy and data key, however old.
	Loaded bool `json:"whole"`
	// LagSeconds is the age of the oldest change that it lacks.
	LagSeconds float64 `json:"lagSeconds"`
	Error      string  `json:"error,omitempty"`
	// Gap means that retrying will not fix the error.
	Gap bool `json:"gap,omitempty"`
}
