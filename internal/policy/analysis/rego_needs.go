package analysis

import (
	"cmp"
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"

	"github.com/shardkeeper/shardkeeper/internal/policy/engine"
	"github.com/shardkeeper/shardkeeper/internal/policy/inventory"
)

// RegoNeeds works out what a compiled template may read, whatever its parameters. When in doubt, it assumes a read.
func RegoNeeds(compiler *ast.Compiler) engine.Needs {
	needs := engine.Needs{Namespace: readsNamespaceObject(compiler)}
	for _, module := range compiler.Modules {
		for _, rule := range module.Rules {
			ast.WalkRefs(rule, func(ref ast.Ref) bool {
				if pattern, reads := inventoryPattern(ref); reads {
					needs.Inventory = append(needs.Inventory, pattern)
				}
				needs.Nondeterministic = needs.Nondeterministic || isNondeterministic(ref)
				needs.ExternalData = needs.ExternalData || isExternalData(ref)
				return false
			})
			needs.MentionsNamespace = needs.MentionsNamespace || (needs.Namespace && mentions(rule, engine.FieldNamespaceObject))
		}
		needs.DependsOnKind = needs.DependsOnKind || mentions(module, "kind")
	}
	slices.SortFunc(needs.Inventory, func(a, b inventory.KindPattern) int {
		return cmp.Or(cmp.Compare(a.Scope, b.Scope), cmp.Compare(a.APIVersion, b.APIVersion), cmp.Compare(a.Kind, b.Kind))
	})
	needs.Inventory = slices.Compact(needs.Inventory)
	return needs
}

// mentions reports whether the code has a string literal, or a field name in a reference, with this text.
func mentions(code any, text string) (found bool) {
	ast.WalkTerms(code, func(term *ast.Term) bool {
		found = found || term.Value == ast.String(text)
		return found
	})
	return found
}

// inventoryPattern returns the kinds that a reference can read, or false if it does not lead into the inventory.
func inventoryPattern(ref ast.Ref) (inventory.KindPattern, bool) {
	if !ref.HasPrefix(ast.DefaultRootRef) || cmp.Or(constantAt(ref, 1), "inventory") != "inventory" {
		return inventory.KindPattern{}, false
	}
	switch scope := constantAt(ref, 2); scope {
	case inventory.ClusterScope:
		return inventory.KindPattern{Scope: scope, APIVersion: constantAt(ref, 3), Kind: constantAt(ref, 4)}, true
	case inventory.NamespaceScope:
		return inventory.KindPattern{Scope: scope, APIVersion: constantAt(ref, 4), Kind: constantAt(ref, 5)}, true
	}
	return inventory.KindPattern{}, true
}

// constantAt returns "" if the reference is too short, or computes that key.
func constantAt(ref ast.Ref, i int) string {
	if i >= len(ref) {
		return ""
	}
	text, _ := ref[i].Value.(ast.String)
	return string(text)
}
