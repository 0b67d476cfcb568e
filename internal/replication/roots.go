package replication

import (
	"fmt"
	"slices"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"
)

const (
	// systemPackage is the parent of the documents that OPA itself reads and writes.
	systemPackage = "system"
	// BundleMarkers is where the markers of bundles are, under Home.
	BundleMarkers = "_bundles"
	// PushMarker is where that of pushes is.
	PushMarker = "_push"
)

// writtenByOPA reports whether a path is at, above or below OPA's records of its version and bundles.
func writtenByOPA(path []string) bool {
	return overlapsChild(path, systemPackage, "bundle", "bundles", "modules", "version")
}

// usedByOPA is writtenByOPA, and also counts the policies that OPA evaluates by itself.
func usedByOPA(path []string) bool {
	return writtenByOPA(path) || overlapsChild(path, systemPackage, "authz", "health", "log", mainRule)
}

func overlapsChild(path []string, parent string, children ...string) bool {
	return path[0] == parent && (len(path) == 1 || slices.Contains(children, path[1]))
}

// canBeRoot reports whether OPA reads a path back as it is: it trims, splits and percent-decodes a root.
func canBeRoot(path []string) bool {
	return !slices.ContainsFunc(path, func(step string) bool { return strings.Trim(step, ".") == "" || strings.ContainsAny(step, "/%") })
}

// BundleModules returns the modules for the View's bundle, and why each of the others is left out, by ID.
//
// Each package of a bundle must be within its roots, and OPA erases all policies and data below
// a root. So a package cannot be served as it is where others keep documents below it.
func (v View) BundleModules(all []*Module) (served []*Module, excluded map[string]string) {
	excluded = map[string]string{}
	var system []*Module
	for _, m := range all {
		switch name := strings.Join(m.Package, "."); {
		case !canBeRoot(m.Package):
			excluded[m.ID] = "bundles leave it out, because OPA cannot take the name of its package as a root; rename the package"
		case overlapsChild(m.Package, MarkerRoot, BundleMarkers, PushMarker):
			excluded[m.ID] = "bundles leave it out, because its package would erase the markers in data." + MarkerRoot + "; rename the package"
		case slices.Contains(v.OwnedPackages, name):
		case name == systemPackage:
			system = append(system, m)
		case writtenByOPA(m.Package) || (len(m.Package) <= len(v.resourcePath) && overlap(m.Package, v.resourcePath)):
			excluded[m.ID] = wouldErase(name, "rename the package")
		}
	}
	moved, err := moveSystem(system, all)
	if err != nil {
		for _, m := range system {
			excluded[m.ID] = wouldErase(systemPackage, err.Error())
		}
	}
	excludeCallers(all, excluded)
	served = slices.DeleteFunc(slices.Clone(all), func(m *Module) bool { return excluded[m.ID] != "" || slices.Contains(system, m) })
	if !slices.ContainsFunc(system, func(m *Module) bool { return excluded[m.ID] != "" }) {
		return append(served, moved...), excluded
	}
	for _, m := range system {
		if excluded[m.ID] == "" {
			excluded[m.ID] = "bundles leave it out, with the rest of its package"
		}
	}
	return served, excluded
}

func wouldErase(name, remedy string) string {
	const format = "bundles leave it out, because its package would erase what others keep below data.%s; %s, or list %[1]s in ownedPackages"
	return fmt.Sprintf(format, name, remedy)
}

// excludeCallers adds the modules that would not compile without the withheld ones.
func excludeCallers(all []*Module, excluded map[string]string) {
	for before := 0; before != len(excluded); {
		before = len(excluded)
		for _, provider := range all {
			if excluded[provider.ID] == "" {
				continue
			}
			for _, m := range all {
				if excluded[m.ID] == "" && slices.ContainsFunc(m.calls, func(function ast.Ref) bool { return provider.definesFunction(function) }) {
					excluded[m.ID] = "bundles leave it out, with " + provider.ID + ", whose functions it calls"
				}
			}
		}
	}
}
