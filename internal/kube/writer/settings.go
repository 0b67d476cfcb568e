package writer

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Manager is the field manager of every write, and the value of OwnerLabel.
const Manager = "shardkeeper"

// OwnerLabel is on each object that a Writer has created.
const OwnerLabel = "app.kubernetes.io/managed-by"

// Type is a group of written objects that shares a Mode and metrics.
type Type string

// The types that are written. Events are only ever created.
const (
	Constraints Type = "constraints"
	Templates   Type = "constrainttemplates"
	CRDs        Type = "customresourcedefinitions"
	Reports     Type = "reports"
	ConfigMaps  Type = "configmaps"
	Events      Type = "events"
)

func updatedTypes() []Type { return []Type{Constraints, Templates, CRDs, Reports, ConfigMaps} }

// Mode says how an object that differs from its Desired is written.
type Mode string

const (
	// OwnedFields writes once, and accepts what the server makes of that.
	OwnedFields Mode = "owned-fields"
	// DryRunFirst makes a dry run of each patch, and skips a patch that would change nothing.
	DryRunFirst Mode = "dry-run-first"
	// CreateOnly creates an object, or sets the desired fields if it has none of them, and never updates.
	CreateOnly Mode = "create-only"
)

// Settings come from the --write-* flags.
type Settings struct {
	// Modes holds entries of the form TYPE=MODE.
	Modes []string
	// QPS and Burst limit all writes together.
	QPS   float64
	Burst int
}

func (s Settings) parse() (map[Type]Mode, error) {
	if !(s.QPS > 0) || s.Burst <= 0 {
		return nil, errors.New("--write-qps and --write-burst must be above zero")
	}
	modes := map[Type]Mode{}
	for _, entry := range s.Modes {
		name, mode, _ := strings.Cut(entry, "=")
		if !slices.Contains(updatedTypes(), Type(name)) {
			return nil, fmt.Errorf("--write-mode is %q, but must be TYPE=MODE, with a type from %v", entry, updatedTypes())
		}
		if known := []Mode{OwnedFields, DryRunFirst, CreateOnly}; !slices.Contains(known, Mode(mode)) {
			return nil, fmt.Errorf("--write-mode is %q, but must be TYPE=MODE, with a mode from %v", entry, known)
		}
		modes[Type(name)] = Mode(mode)
	}
	return modes, nil
}
