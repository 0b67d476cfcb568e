package policy

import "github.com/shardkeeper/shardkeeper/internal/policy/rego"

// ForkWithMemoryBudget returns a Compiler that shares only c's trials, and whose evaluations have a lower memory budget.
func (c *Compiler) ForkWithMemoryBudget(bytes uint64) *Compiler {
	shared := &sharedState{trials: c.sharedState().trials}
	shared.heap.MinBudget = bytes
	shared.rego = rego.NewCompiler(&shared.heap)
	return &Compiler{shared: shared}
}
