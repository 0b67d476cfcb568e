package engine

import (
	"context"

	"github.com/shardkeeper/shardkeeper/internal/policy/inventory"
)

// Tracer is an Evaluator that can show more of an evaluation than its Result. No verdict depends on a trace.
type Tracer interface {
	// Trace evaluates the whole input without any cache, and adds to trace as it goes. It must return soon after ctx ends.
	// Unless withOutput is set, it leaves Trace.Output and Trace.Errors empty.
	Trace(ctx context.Context, input *Input, reads *Reads, withOutput bool, trace *Trace)
}

// Trace is what one evaluation has printed, and what it has read besides its object.
type Trace struct {
	// Output holds what print has written. Errors holds the errors of the evaluation, and of the calls that it went on without.
	// Each line starts with a position in the code.
	Output, Errors []string
	// Withheld means that there would have been some, had they been asked for.
	Withheld bool
	// Unmet says which of the code's own match conditions are false. Validated means that code after those has run all the same,
	// as it may with another parameter object.
	Unmet     []string
	Validated bool
	// Inventory is the part of data.inventory that can have mattered, as decoded JSON.
	Inventory map[string]any
	// Read holds every path at which the code has looked into the inventory.
	Read []inventory.Path
}
