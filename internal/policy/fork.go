package policy

import (
	"maps"

	"github.com/shardkeeper/shardkeeper/internal/util/subprocess"
)

// resources is what a Compiler shares with its forks.
type resources struct {
	compiles, calls *subprocess.Runner
	heap            heapGuard
}

func (c *Compiler) shared() *resources {
	c.setUp.Do(func() {
		if c.resources == nil {
			c.resources = &resources{compiles: subprocess.NewRunner(compileJob()), calls: subprocess.NewRunner(callJob())}
		}
	})
	return c.resources
}

// Fork returns a Compiler that starts with the templates of the last Set. What it compiles
// and evaluates changes neither the verdicts that this one remembers nor its costs.
func (c *Compiler) Fork() *Compiler {
	c.mu.Lock()
	defer c.mu.Unlock()
	return &Compiler{templates: maps.Clone(c.templates), resources: c.shared()}
}
