package analysis

import (
	"maps"
	"slices"
	"strconv"

	"github.com/open-policy-agent/opa/v1/ast"

	"github.com/shardkeeper/shardkeeper/internal/model/fieldmask"
)

// maxConstants bounds value.constants. Beyond it, the value counts as computed.
const maxConstants = 32

// value represents everything that a variable could hold: any one of the alternatives in its fields. Which one it is at run time
// depends only on what has been marked. The zero value has no alternative, as in code that never runs.
type value struct {
	// nodes are parts of the review or the inventory that the code has passed along without looking inside.
	nodes     []*fieldmask.Mask
	constants []ast.Value
	// computed means an unknown value that depends only on what has been marked.
	computed bool
	// printed holds nodes that were formatted into a computed string. They are marked only if something reads that string.
	printed []*fieldmask.Mask

	// list and set mean that the code has built such a collection from items.
	list, set bool
	items     *value
	// fields is an object that the code has built.
	fields map[string]value

	// admission means that the value is derived from the operation, the user or the old object.
	admission bool
}

func computed() value                  { return value{computed: true} }
func constant(c ast.Value) value       { return value{constants: []ast.Value{c}} }
func boolean(b bool) value             { return constant(ast.Boolean(b)) }
func fromNode(o *fieldmask.Mask) value { return value{nodes: []*fieldmask.Mask{o}} }
func listOf(items value) value         { return value{list: true, items: &items} }
func setOf(items value) value          { return value{set: true, items: &items} }

func (v value) varies() bool {
	return v.computed || len(v.nodes) > 0 || v.items != nil || v.fields != nil
}
func (v value) isNothing() bool     { return !v.varies() && len(v.constants) == 0 }
func (v value) isConstant() bool    { return !v.varies() && len(v.constants) > 0 }
func (v value) isSingle() bool      { return v.isConstant() && len(v.constants) == 1 }
func (v value) is(c ast.Value) bool { return v.isSingle() && v.constants[0].Compare(c) == 0 }

// canHold reports whether the value can be defined and not false.
func (v value) canHold() bool { return !v.isNothing() && !v.is(ast.Boolean(false)) }

// allConstants reports whether the value is always a constant that passes the test.
func (v value) allConstants(test func(ast.Value) bool) bool {
	return v.isConstant() && !slices.ContainsFunc(v.constants, func(c ast.Value) bool { return !test(c) })
}

// withOrigin records that v is derived from other.
func (v value) withOrigin(other value) value {
	v.admission = v.admission || other.admission
	return v
}

// either returns the value that could be any of the values.
func either(values ...value) (all value) {
	for _, v := range values {
		all.nodes, all.printed = union(all.nodes, v.nodes), union(all.printed, v.printed)
		all.computed = all.computed || v.computed
		all.admission = all.admission || v.admission
		all.list, all.set = all.list || v.list, all.set || v.set
		for _, c := range v.constants {
			all.addConstant(c)
		}
		if v.items != nil {
			items := either(all.builtItems(), *v.items)
			all.items = &items
		}
		if v.fields != nil && all.fields == nil {
			all.fields = map[string]value{}
		}
		for name, field := range v.fields {
			all.fields[name] = either(all.fields[name], field)
		}
	}
	return all
}

func union(a, b []*fieldmask.Mask) []*fieldmask.Mask {
	for _, o := range b {
		if !slices.Contains(a, o) {
			a = append(a, o)
		}
	}
	return a
}

func (v *value) addConstant(c ast.Value) {
	switch {
	case slices.Contains(v.constants, c):
	case len(v.constants) == maxConstants:
		v.computed = true
	default:
		v.constants = append(v.constants, c)
	}
}

func (v value) builtItems() value {
	if v.items == nil {
		return value{}
	}
	return *v.items
}

// budgetAfter subtracts the number of parts in the value. It returns early once the budget is negative.
func (v value) budgetAfter(budget int) int {
	budget -= 1 + len(v.nodes) + len(v.printed)
	if v.items != nil && budget >= 0 {
		budget = v.items.budgetAfter(budget)
	}
	for _, field := range v.fields {
		if budget < 0 {
			break
		}
		budget = field.budgetAfter(budget)
	}
	return budget
}

// allNodes returns every node in the value, at any depth.
func (v value) allNodes() []*fieldmask.Mask {
	parts := slices.Concat(v.nodes, v.printed)
	if v.items != nil {
		parts = union(parts, v.items.allNodes())
	}
	for _, field := range v.fields {
		parts = union(parts, field.allNodes())
	}
	return parts
}

// read marks everything in the values, and returns a value computed from them.
func read(values ...value) value {
	result := computed()
	for _, v := range values {
		for _, part := range v.allNodes() {
			part.All = true
		}
		result = result.withOrigin(v)
	}
	return result
}

// readSize marks what the number of items, fields or characters depends on.
func (v value) readSize() {
	for _, p := range v.nodes {
		p.AddItems()
		p.Scalar = true
	}
	read(value{printed: v.printed})
	if v.set {
		read(*v.items)
	}
}

// readEquality marks what the equality of two values depends on.
func readEquality(a, b value) {
	// A mask always keeps a value's type, and that is enough to compare it with null, true or false.
	isTypeOnly := func(c ast.Value) bool { return c == ast.Null{} || c == ast.Boolean(true) || c == ast.Boolean(false) }
	if !a.allConstants(isTypeOnly) && !b.allConstants(isTypeOnly) && !a.isNothing() && !b.isNothing() {
		read(a, b)
	}
}

// canEqual reports whether two values can be equal, and marks what that depends on.
func canEqual(a, b value) bool {
	readEquality(a, b)
	if a.varies() || b.varies() {
		return !a.isNothing() && !b.isNothing()
	}
	return slices.ContainsFunc(a.constants, func(x ast.Value) bool {
		return slices.ContainsFunc(b.constants, func(y ast.Value) bool { return x.Compare(y) == 0 })
	})
}

// members returns any item of a list or a set, and any field of an object.
func (v value) members() value {
	all := either(append(slices.Collect(maps.Values(v.fields)), v.builtItems(), value{computed: v.computed})...)
	for _, p := range v.nodes {
		all.nodes = union(all.nodes, []*fieldmask.Mask{p.AddItems()})
	}
	for _, c := range v.constants {
		eachMember(c, func(_, member *ast.Term) { all.addConstant(member.Value) })
	}
	return all.withOrigin(v)
}

// keys returns any index of a list, name of a field or item of a set.
func (v value) keys() value {
	all := value{computed: v.computed || v.list || v.fields != nil || len(v.nodes) > 0}
	for _, p := range v.nodes {
		p.AddItems()
	}
	if v.set {
		all = either(all, *v.items)
	}
	for _, c := range v.constants {
		eachMember(c, func(key, _ *ast.Term) { all.addConstant(key.Value) })
	}
	return all.withOrigin(v)
}

func eachMember(c ast.Value, do func(key, member *ast.Term)) {
	switch c := c.(type) {
	case ast.Object:
		c.Foreach(do)
	case ast.Set:
		c.Foreach(func(item *ast.Term) { do(item, item) })
	case *ast.Array:
		for i := range c.Len() {
			do(ast.InternedTerm(i), c.Elem(i))
		}
	}
}

// at returns the member that has a key.
func (v value) at(key value) value {
	read(key)
	if v.set {
		read(*v.items)
	}
	if key.isNothing() {
		return value{}.withOrigin(key)
	}
	if !key.isConstant() {
		return v.members().withOrigin(key)
	}
	var found value
	for _, k := range key.constants {
		found = either(found, v.atConstant(k))
	}
	return found.withOrigin(v).withOrigin(key)
}

func (v value) atConstant(key ast.Value) value {
	name, isName := key.(ast.String)
	// OPA's store accepts "0" as an index and 0 as a name, so a numeric key can select either.
	if _, err := strconv.Atoi(string(name)); !isName || err == nil {
		return v.members()
	}
	found := either(v.fields[string(name)], value{computed: v.computed || v.set})
	for _, p := range v.nodes {
		found.nodes = union(found.nodes, []*fieldmask.Mask{p.AddPath(string(name))})
	}
	for _, c := range v.constants {
		if member := ast.NewTerm(c).Get(ast.NewTerm(key)); member != nil {
			found.addConstant(member.Value)
		}
	}
	return found
}
