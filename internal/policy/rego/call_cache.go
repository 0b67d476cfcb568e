package rego

import (
	"sync"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/topdown"
)

const (
	// A call is cached only if it has at most maxCachedArguments, all strings, and no string is longer than maxCachedText.
	maxCachedArguments = 3
	maxCachedText      = 512
	// maxCachedCalls is the size at which a callCache is emptied.
	maxCachedCalls = 4096
)

// callCache holds the results of a template's pure functions. OPA caches them only within one
// evaluation, but templates parse the same quantities, such as "100Mi", for object after object.
type callCache struct {
	// pure is the result of analysis.PureCalls. Nothing is cached if it is nil.
	pure map[*ast.Term]*ast.Rule

	mu      sync.RWMutex
	results map[pureCall]*ast.Term
}

type pureCall struct {
	function  *ast.Rule
	arguments [maxCachedArguments]ast.String
}

// cacheable reports whether a key of OPA's cache is a call of a pure function with short strings.
func (c *callCache) cacheable(key ast.Ref) (pureCall, bool) {
	call := pureCall{function: c.pure[key[0]]}
	if call.function == nil || len(key)-1 > maxCachedArguments {
		return call, false
	}
	for i, argument := range key[1:] {
		text, isText := argument.Value.(ast.String)
		if !isText || len(text) > maxCachedText {
			return call, false
		}
		call.arguments[i] = text
	}
	return call, true
}

func (c *callCache) get(call pureCall) *ast.Term {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.results[call]
}

func (c *callCache) put(call pureCall, result *ast.Term) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.results == nil || len(c.results) >= maxCachedCalls {
		c.results = map[pureCall]*ast.Term{}
	}
	c.results[call] = result
}

// virtualCache is OPA's cache for one evaluation, backed by the template's callCache.
type virtualCache struct {
	topdown.VirtualCache
	shared *callCache
	// falseCalls is engine.Reads.FalseCalls.
	falseCalls  map[*ast.Term]bool
	uncommitted []callResult
}

type callResult struct {
	call   pureCall
	result *ast.Term
}

func (c *virtualCache) Get(key ast.Ref) (*ast.Term, bool) {
	// In a template that has no callCache, leaving out one call could change the result of another.
	if c.falseCalls[key[0]] && c.shared.pure != nil {
		return ast.InternedTerm(false), false
	}
	if call, ok := c.shared.cacheable(key); ok {
		if result := c.shared.get(call); result != nil {
			return result, false
		}
	}
	return c.VirtualCache.Get(key)
}

func (c *virtualCache) Put(key ast.Ref, result *ast.Term) {
	c.VirtualCache.Put(key, result)
	call, ok := c.shared.cacheable(key)
	if !ok || result == nil || !ast.IsScalar(result.Value) {
		return
	}
	if text, _ := result.Value.(ast.String); len(text) <= maxCachedText {
		c.uncommitted = append(c.uncommitted, callResult{call: call, result: result})
	}
}

// commit shares the new results. It must wait until the evaluation has
// succeeded, because OPA caches a result before it looks for a conflicting one.
func (c *virtualCache) commit() {
	for _, entry := range c.uncommitted {
		c.shared.put(entry.call, entry.result)
	}
}
