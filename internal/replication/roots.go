package replication

import (
	"fmt"
	"slices"
	"strings"
)

// BundleModules returns the modules for the View's bundle, and why each of the others is left out, by ID.
//
// Each package of a bundle must be within one of its roots, and OPA erases all policies and data below
// a root. So a package is left out if someone else may keep documents below it.
func (v View) BundleModules(all []*Module) (served []*Module, excluded map[string]string) {
	excluded = map[string]string{}
	var system []*Module
	for _, m := range all {
		switch name := strings.Join(m.Package, "."); {
		case !canBeRoot(m.Package):
			excluded[m.ID] = "bundles leave it out, because OPA cannot take the name of its package as a root; rename the package"
		case overlapsChild(m.Package, MarkerRoot, BundleMarkers, PushMarker):
			excluded[m.ID] = "bundles leave it out, because its package would erase the markers in data." + MarkerRoot +
				"; rename the package"
		case slices.Contains(v.OwnedPackages, name):
		case name == systemPackage:
			system = append(system, m)
		case writtenByOPA(m.Package) || (len(m.Package) <= len(v.resourcePath) && Overlap(m.Package, v.resourcePath)):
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
	return fmt.Sprintf("bundles leave it out, because its package would erase what others keep below data.%s; "+
		"%s, or list %[1]s in ownedPackages", name, remedy)
}

// excludeCallers adds the modules that would not compile without the excluded ones.
func excludeCallers(all []*Module, excluded map[string]string) {
	for before := 0; before != len(excluded); {
		before = len(excluded)
		for _, provider := range all {
			if excluded[provider.ID] == "" {
				continue
			}
			for _, m := range all {
				if excluded[m.ID] == "" && slices.ContainsFunc(m.calls, provider.definesFunction) {
					excluded[m.ID] = "bundles leave it out, with " + provider.ID + ", whose functions it calls"
				}
			}
		}
	}
}
