package dynamic

import (
	"maps"
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

// findReferences finds each PLURAL in data.kubernetes.PLURAL, in the entrypoint's rules and all that they depend on.
func findReferences(compiler *ast.Compiler, entrypoint, data ast.Ref) Result {
	pending := compiler.GetRules(entrypoint)
	if len(pending) == 0 {
		gap := configGap(finding.BundleAnalysis, "its bundles have no rule "+entrypoint.String()+" (--analysis-entrypoint)")
		return Result{Problems: []finding.Problem{gap}}
	}
	result := Result{Resolved: true}
	plurals, seen := map[string]bool{}, map[*ast.Rule]bool{}
	for ; len(pending) > 0; pending = pending[1:] {
		rule := pending[0]
		if seen[rule] {
			continue
		}
		seen[rule] = true
		for branch := rule; branch != nil; branch = branch.Else {
			for dependency := range compiler.Graph.Dependencies(branch) {
				pending = append(pending, dependency.(*ast.Rule))
			}
		}
		ast.WalkRefs(rule, func(ref ast.Ref) bool {
			if !ref.HasPrefix(data) {
				return false
			}
			var name ast.String
			if len(ref) > len(data) {
				name, _ = ref[len(data)].Value.(ast.String)
			}
			if name == "" {
				subject := finding.Subject{Type: finding.SubjectRule, Name: rule.Ref().String()}
				result.Problems = append(result.Problems, finding.Note(finding.BundleAnalysis, subject,
					"it reads %s under a name that it computes; name those resources with --replicate", data))
			} else if len(compiler.GetRules(ref[:len(data)+1])) == 0 {
				// A name with rules below it is a package, such as kubernetes.admission, and not a resource.
				plurals[string(name)] = true
			}
			return false
		})
	}
	result.Plurals = slices.Sorted(maps.Keys(plurals))
	return result
}
