package policy

import (
	"sync"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/topdown"
)

// Bounds on what is remembered.
const (
	memoArguments = 3
	memoText      = 512
	// A memo is emptied when it is full.
	templateMemoCalls  = 4096
	inventoryMemoCalls = 1 << 18
)

// memo holds the results of calls to functions that depend on their arguments alone.
// OPA keeps those for one evaluation, but templates make the same calls in each:
// they parse the same quantities, and summarise the same objects of the inventory.
type memo struct {
	limit   int
	mu      sync.RWMutex
	results map[pureCall]*ast.Term
}

// pureCall compares text by content, and an object by identity.
type pureCall struct {
	function  *ast.Rule
	arguments [memoArguments]ast.Value
}

func (m *memo) get(call pureCall) *ast.Term {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.results[call]
}

func (m *memo) put(call pureCall, result *ast.Term) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.results == nil || len(m.results) >= m.limit {
		m.results = map[pureCall]*ast.Term{}
	}
	m.results[call] = result
}

// callCache is one evaluation's cache, with the memos behind it.
type callCache struct {
	topdown.VirtualCache
	program   *regoProgram
	inventory Inventory
	learned   []learnedCall
}

type learnedCall struct {
	pureCall
	memo   *memo
	result *ast.Term
}

// locate returns the memo for a call, or nil. A call with an object is remembered
// with the inventory, so that it is forgotten when the object is.
func (c *callCache) locate(key ast.Ref) (pureCall, *memo) {
	call, home := pureCall{function: c.program.pureCalls[key[0]]}, &c.program.memo
	if call.function == nil || len(key)-1 > memoArguments {
		return call, nil
	}
	for i, argument := range key[1:] {
		switch value := argument.Value.(type) {
		case ast.String:
			if len(value) > memoText {
				return call, nil
			}
		case ast.Object:
			if home = c.inventory.memo; !c.program.readsInventory {
				return call, nil
			}
		default:
			return call, nil
		}
		call.arguments[i] = argument.Value
	}
	return call, home
}

func (c *callCache) Get(key ast.Ref) (*ast.Term, bool) {
	if call, home := c.locate(key); home != nil {
		if result := home.get(call); result != nil {
			return result, false
		}
	}
	return c.VirtualCache.Get(key)
}

func (c *callCache) Put(key ast.Ref, result *ast.Term) {
	c.VirtualCache.Put(key, result)
	call, home := c.locate(key)
	if home == nil || result == nil || !ast.IsScalar(result.Value) {
		return
	}
	if text, isText := result.Value.(ast.String); isText && len(text) > memoText {
		return
	}
	for _, argument := range call.arguments {
		if o, isObject := argument.(ast.Object); isObject && !c.inventory.holds(o) {
			return
		}
	}
	c.learned = append(c.learned, learnedCall{pureCall: call, memo: home, result: result})
}

// share is for an evaluation that ran to its end. OPA caches a result before it has
// looked for a conflicting one.
func (c *callCache) share() {
	for _, call := range c.learned {
		call.memo.put(call.pureCall, call.result)
	}
}
