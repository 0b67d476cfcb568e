package policy

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"sync"

	"github.com/shardkeeper/shardkeeper/internal/model/fieldmask"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy/analysis"
)

// shortcuts holds one version of a constraint's shortcut for each kind met so far.
type shortcuts struct {
	// off leaves them unused.
	off bool

	mu     sync.RWMutex
	byKind map[object.Kind]*shortcut
}

// shortcut is what spares evaluations of one constraint on one kind.
type shortcut struct {
	analysis.Reads
	joins []Join
}

// analyse never fails: what goes wrong counts as reading everything.
func (c *Constraint) analyse(kind object.Kind) (reads analysis.Reads) {
	defer func() {
		if cause := recover(); cause != nil {
			reads = analysis.Unknown(fmt.Sprint("the analysis crashed: ", cause))
		}
	}()
	return c.code.reads(kind)
}

func (c *Constraint) shortcut(kind object.Kind) *shortcut {
	if c.shortcuts.off {
		return &shortcut{Reads: analysis.Unknown("--no-shortcuts is set")}
	}
	return c.analysed(kind)
}

// analysed takes the zero kind to mean any.
func (c *Constraint) analysed(kind object.Kind) *shortcut {
	if !c.code.readsKind() {
		kind = object.Kind{}
	}
	c.shortcuts.mu.RLock()
	s := c.shortcuts.byKind[kind]
	c.shortcuts.mu.RUnlock()
	if s != nil {
		return s
	}

	s = &shortcut{Reads: c.analyse(kind)}
	if c.Needs.Nondeterministic {
		s.Obstacles = append(s.Obstacles, "nothing is remembered or indexed: it reads the clock, the network or a random source")
	} else if rego, isRego := c.code.(regoEvaluator); isRego {
		for _, plan := range s.Joins {
			s.joins = append(s.joins, Join{plan: plan, program: rego.regoProgram, limiter: newIndexLeash(c.limiter.resources)})
		}
	}
	c.shortcuts.mu.Lock()
	defer c.shortcuts.mu.Unlock()
	if c.shortcuts.byKind == nil {
		c.shortcuts.byKind = map[object.Kind]*shortcut{}
	}
	c.shortcuts.byKind[kind] = s
	return s
}

// outcome evaluates a review, unless one that it agrees with has been evaluated.
func (c *Constraint) outcome(ctx context.Context, review *Review) (found evalResult, remembered bool) {
	if c.shortcuts.off || review.isAdmission || c.Needs.Nondeterministic {
		return c.run(ctx, review, nil), false
	}
	s := c.shortcut(review.kind())
	passing := c.key(s, s.Passing, 'p', review)
	if found, remembered = c.verdicts.get(passing); remembered {
		return found, true
	}
	// Siblings arrive together, and would otherwise be evaluated on every core at once.
	defer c.verdicts.claim(ctx, passing, c.limiter.everStuck)()
	exact := c.key(s, s.Results, 'r', review)
	if found, remembered = c.verdicts.get(passing, exact); remembered {
		return found, true
	}
	switch found = c.run(ctx, review, s); {
	case found.aborted:
	case found.untrue || len(found.violations) > 0:
		c.verdicts.put(exact, found)
	default:
		c.verdicts.put(passing, found)
	}
	return found, false
}

// key uses a cryptographic hash, so that nobody can write an object that passes for another.
func (c *Constraint) key(s *shortcut, parts *fieldmask.Mask, use byte, review *Review) verdictKey {
	kind := review.kind()
	text := append(append(review.scratch[:0], use), c.Version...)
	for _, name := range []string{kind.Group, kind.Version, kind.Kind} {
		text = append(binary.AppendUvarint(text, uint64(len(name))), name...)
	}
	if s.Inventory != nil {
		text = binary.BigEndian.AppendUint64(text, review.Inventory.version)
	}
	review.scratch = parts.AppendKey(text, review.varying())
	sum := sha256.Sum256(review.scratch)
	return verdictKey(sum[:])
}
