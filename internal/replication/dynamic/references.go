package dynamic

import (
	"maps"
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

// findReferences finds the constants that follow data in the entrypoint's rules, and in
// all that they depend on.
func findReferences(compiler *ast.Compiler, entrypoint, data ast.Ref) Result {
	pending := compiler.GetRules(entrypoint)
	if len(pending) == 0 {
		return Result{Problems: []finding.Problem{finding.Gap(finding.BundleAnalysis, finding.Argument(subject), "its bundles have no rule %s (--analysis-entrypoint)", entrypoint)}}
	}
	result, plurals, seen := Result{Resolved: true}, map[string]bool{}, map[*ast.Rule]bool{}
	for len(pending) > 0 {
		rule := pending[0]
		if pending = pending[1:]; seen[rule] {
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
				result.Problems = append(result.Problems, finding.Note(finding.BundleAnalysis, finding.Subject{Type: finding.SubjectRule, Name: rule.Ref().String()},
					"it reads %s under a name that it computes; name those resources with --replicate", data))
			} else if len(compiler.GetRules(ref[:len(data)+1])) == 0 {
				// Otherwise it is a package, such as kubernetes.admission.
				plurals[string(name)] = true
			}
			return false
		})
	}
	result.Plurals = slices.Sorted(maps.Keys(plurals))
	return result
}
