// Package policy compiles Gatekeeper's policy objects into a Set of Constraints, and evaluates objects against them.
//
// No policy can make compiling fail as a whole. New code is tried in a child process first, anything broken or too costly
// becomes a gap in Set.Problems, and the other policies still work. Evaluating never fails either: an error is a result.
// A Set is immutable and safe to share. Callers fetch the objects, their Namespaces and the inventory.
//
// Each language is behind engine.Policy: see the packages rego, cel and match. This package adds what they have in common:
// limits (package limiter), generated objects (package expansion), enforcement actions, and the shortcuts that
// Options.NoShortcuts turns off: field masks, the verdict and call caches, and indexed joins.
package policy
