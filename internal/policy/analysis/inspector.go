package analysis

import (
	"slices"
	"strconv"

	"github.com/open-policy-agent/opa/v1/ast"

	"github.com/shardkeeper/shardkeeper/internal/model/fieldmask"
	"github.com/shardkeeper/shardkeeper/internal/policy/lint"
)

// These bound the parts of the input that are recorded for one place in the code, and for all places.
const (
	maxAlternatives = 64
	maxRecorded     = 5000
)

// inspector records, for package lint, what a walk selects at each place in the code. In such a walk the whole input is
// unknown, parameters included, so that no code is ruled out.
type inspector struct {
	// variables has a field for each variable that holds an input.
	variables fieldmask.Mask
	// order keeps the places in the order in which the walk has reached them.
	order   []place
	records map[place]*record
	// memberships holds the positions of the right operands of CEL's in.
	memberships map[position]bool
}

// position is a place in the code. The column only tells places on one line apart.
type position struct {
	line   string
	column int
}

// place is the selection of one name at a position, or else an argument with a syntax.
type place struct {
	position
	name   string
	syntax lint.Syntax
}

type record struct {
	nodes               []*fieldmask.Mask
	constants           []string
	elsewhere, indirect bool
}

func newInspector() *inspector {
	return &inspector{records: map[place]*record{}, memberships: map[position]bool{}}
}

func (i *inspector) variable(path ...string) value { return fromNode(i.variables.AddPath(path...)) }

func (i *inspector) add(p place, nodes []*fieldmask.Mask) *record {
	r := i.records[p]
	if r == nil {
		r = &record{}
		i.records[p], i.order = r, append(i.order, p)
	}
	if r.nodes = union(r.nodes, nodes); len(r.nodes) > maxAlternatives {
		r.nodes, r.elsewhere = r.nodes[:maxAlternatives], true
	}
	return r
}

// selection records that a member of a value is selected by a key. literal means that the key is written at that position.
func (i *inspector) selection(at position, from, key value, literal bool) {
	for _, c := range key.constants {
		name, isName := c.(ast.String)
		if _, err := strconv.Atoi(string(name)); !isName || err == nil {
			continue
		}
		r := i.add(place{position: at, name: string(name)}, from.nodes)
		r.indirect = r.indirect || !literal
		others := from
		others.nodes = nil
		r.elsewhere = r.elsewhere || !others.atConstant(name).isNothing()
	}
}

func (i *inspector) iteration(at position, over value) {
	r := i.add(place{position: at, name: lint.AnyMember}, over.nodes)
	r.elsewhere = r.elsewhere || over.computed || over.items != nil || over.fields != nil
}

func (i *inspector) argument(at position, syntax lint.Syntax, v value) {
	r := i.add(place{position: at, syntax: syntax}, v.nodes)
	for _, c := range v.constants {
		if text, isText := c.(ast.String); isText && !slices.Contains(r.constants, string(text)) {
			r.constants = append(r.constants, string(text))
		}
	}
}

// code returns nothing if the walk was given up, since a read that looks wrong so far may succeed in the rest.
func (i *inspector) code(language lint.Language, walk *walkState) *lint.Code {
	code := &lint.Code{Language: language}
	recorded := 0
	for _, r := range i.records {
		recorded += len(r.nodes)
	}
	if walk.gaveUp != "" || recorded > maxRecorded {
		return code
	}
	paths := map[*fieldmask.Mask]lint.Path{}
	addPaths(paths, &i.variables, nil)
	for _, p := range i.order {
		r := i.records[p]
		var reached []lint.Path
		for _, node := range r.nodes {
			reached = append(reached, paths[node])
		}
		if p.syntax != "" {
			code.Arguments = append(code.Arguments,
				lint.Argument{Position: p.line, Syntax: p.syntax, Constants: r.constants, Paths: reached})
			continue
		}
		for n, path := range reached {
			reached[n] = append(slices.Clip(path), p.name)
		}
		if len(reached) > 0 {
			code.Accesses = append(code.Accesses,
				lint.Access{Position: p.line, Paths: reached, Elsewhere: r.elsewhere, Indirect: r.indirect,
					OrItem: i.memberships[p.position]})
		}
	}
	return code
}

func addPaths(paths map[*fieldmask.Mask]lint.Path, node *fieldmask.Mask, path lint.Path) {
	paths[node] = path
	for _, field := range node.Fields {
		addPaths(paths, field.Mask, append(slices.Clip(path), field.Name))
	}
	if node.Items != nil {
		addPaths(paths, node.Items, append(slices.Clip(path), lint.AnyMember))
	}
}
