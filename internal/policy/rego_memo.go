package policy

import (
	"sync"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/topdown"
)

// Bounds on the calls that are remembered.
const (
	memoArguments = 3
	memoText      = 512
	// A memo is emptied when it is full.
	memoCalls = 4096
)

// callMemo holds the results of calls to functions that depend on their arguments alone.
// OPA keeps those for one evaluation, but templates parse the same quantities in each.
type callMemo struct {
	mu      sync.RWMutex
	results map[pureCall]*ast.Term
}

type pureCall struct {
	function  *ast.Rule
	arguments [memoArguments]ast.String
}

func (m *callMemo) get(call pureCall) *ast.Term {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.results[call]
}

func (m *callMemo) put(call pureCall, result *ast.Term) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.results == nil || len(m.results) >= memoCalls {
		m.results = map[pureCall]*ast.Term{}
	}
	m.results[call] = result
}

// callCache is one evaluation's cache, with the memo behind it.
type callCache struct {
	topdown.VirtualCache
	program *regoProgram
	learned []learnedCall
}

type learnedCall struct {
	pureCall
	result *ast.Term
}

// recognise reports whether a key is a call of a pure function with short strings.
func (c *callCache) recognise(key ast.Ref) (pureCall, bool) {
	call := pureCall{function: c.program.pureCalls[key[0]]}
	if call.function == nil || len(key)-1 > memoArguments {
		return call, false
	}
	for i, argument := range key[1:] {
		text, isText := argument.Value.(ast.String)
		if call.arguments[i] = text; !isText || len(text) > memoText {
			return call, false
		}
	}
	return call, true
}

func (c *callCache) Get(key ast.Ref) (*ast.Term, bool) {
	if call, pure := c.recognise(key); pure {
		if result := c.program.calls.get(call); result != nil {
			return result, false
		}
	}
	return c.VirtualCache.Get(key)
}

func (c *callCache) Put(key ast.Ref, result *ast.Term) {
	c.VirtualCache.Put(key, result)
	call, pure := c.recognise(key)
	if !pure || result == nil || !ast.IsScalar(result.Value) {
		return
	}
	if text, _ := result.Value.(ast.String); len(text) <= memoText {
		c.learned = append(c.learned, learnedCall{pureCall: call, result: result})
	}
}

// share is for an evaluation that ran to its end. OPA caches a result before it has
// looked for a conflicting one.
func (c *callCache) share() {
	for _, call := range c.learned {
		c.program.calls.put(call.pureCall, call.result)
	}
}
