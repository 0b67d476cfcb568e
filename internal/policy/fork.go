package policy

import "maps"

// Fork returns a Compiler that starts with the templates of the last Set. What it compiles
// and evaluates changes neither the verdicts that this one remembers nor its costs.
func (c *Compiler) Fork() *Compiler {
	c.mu.Lock()
	defer c.mu.Unlock()
	return &Compiler{templates: maps.Clone(c.templates)}
}
