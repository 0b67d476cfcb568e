package engine

import (
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// Environment describes where the audited objects come from. Gatekeeper's constraints do not depend on it.
type Environment struct {
	// Resources holds what the cluster serves, or the kinds in the files. A kind in a file has no Plural if that is not known.
	Resources []object.Resource `json:"resources,omitempty"`
	// FailedGroups holds the API groups that may have more resources, because their discovery has failed.
	FailedGroups []string `json:"failedGroups,omitempty"`
	// Files means that there is no API server, which could convert an object or say that a kind does not exist.
	Files bool `json:"files,omitempty"`
	// Version is the API server's, as in "v1.34", or empty if it is not known.
	Version string `json:"version,omitempty"`
}

// EnvironmentOf describes a cluster.
func EnvironmentOf(catalog object.Catalog) Environment {
	environment := Environment{Resources: catalog.Resources, Version: catalog.Version}
	for _, failed := range catalog.Failed {
		environment.FailedGroups = append(environment.FailedGroups, failed.Group)
	}
	environment.FailedGroups = slices.Compact(environment.FailedGroups)
	return environment
}
