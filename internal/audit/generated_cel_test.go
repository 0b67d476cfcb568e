package audit

import (
	"fmt"
	"strings"
)

// celWriter writes the expressions of one template.
type celWriter struct {
	dice
	vars  []string
	depth int
}

func (w *celWriter) write(forms ...string) string {
	w.depth++
	defer func() { w.depth-- }()
	return fill(pick(w.dice, forms...), map[byte]func() string{
		'c': func() string { return "dyn(" + w.scalar() + ")" }, 'r': w.reference, 't': w.term, 'b': w.test, 'l': w.list,
		'k': func() string { return pick(w.dice, "a", "b", "m", "l") },
		'B': func() string { return w.loop(w.test) },
		'T': func() string { return w.loop(w.term) },
		'F': func() string { return w.loop(func() string { return w.test() + ", " + w.term() }) },
	})
}

func (w *celWriter) loop(body func() string) string {
	name := pick(w.dice, "e", "f", "g")
	w.vars = append(w.vars, name)
	defer func() { w.vars = w.vars[:len(w.vars)-1] }()
	return name + ", " + body()
}

func (w *celWriter) reference() string {
	if len(w.vars) > 0 && w.IntN(3) > 0 {
		return "dyn(" + pick(w.dice, w.vars[len(w.vars)-1], pick(w.dice, w.vars...)) + ")" + pick(w.dice, "", "", ".a", ".b")
	}
	if w.IntN(4) == 0 {
		return "dyn(" + pick(w.dice, "variables.params.a", "variables.params.l", "variables.params", "request.name",
			"request.operation", "oldObject",
			"object.metadata.name", "namespaceObject.metadata.annotations.a") + ")"
	}
	return pick(w.dice, "object", "variables.anyObject") + ".spec" + pick(w.dice, "", ".a", ".a", ".b", ".b", ".m", ".m.a", ".l[0]",
		".l[1].a")
}

// list never gives a map to loop over, whose order CEL leaves to chance.
func (w *celWriter) list() string {
	lists := `(type(object.spec.l) == list ? object.spec.l : [])`
	if w.depth > 3 {
		return w.write(lists, lists, "variables.params.l")
	}
	return "dyn(" + w.write(lists, lists, "[$t, $t]", "[]", "$l + $l", "$l.filter($B)", "$l.map($T)", "$l.map($F)", "$b ? $l : $l",
		"has(variables.params.none) ? variables.params.l : []", "[?$r.?a]") + ")"
}

func (w *celWriter) term() string {
	if w.depth > 3 || w.IntN(2) == 0 {
		return w.write("$r", "$r", "$c")
	}
	return "dyn(" + w.write("$l", "$b", "$b ? $t : $t", "size($r)", "$l.size()", "$t + $t", `{"a": $t, "b": $t}`, `{"a": $t}.a`,
		"$r[$t]", "$l[0]",
		"$r.?$k.orValue($t)", "string($r)", "$r.?$k.optMap(e, [e]).orValue([])") + ")"
}

func (w *celWriter) test() string {
	if w.depth > 3 {
		return w.write("$r == $c", "has($r.$k)", "$r != $r")
	}
	return "(" + w.write("$t == $t", "$t != $c", "$r == $c", "has($r.$k)", "!$b", "$b && $b", "$b || $b", "$b || $b",
		"$b ? $b : $b", "$t in $l", `"$k" in $r`, "$t in $r",
		"size($l) == 0", "size($l) == 0", "$b || size($l) == 0", "size($r) > 1", "$l.all($B)", "$l.exists($B)", "$l.exists_one($B)",
		`$r.startsWith("x")`,
		"$r.?$k.hasValue()", "type($r) == int", "$l.all(i, $B)") + ")"
}

// randomCEL returns the source of a template, in YAML.
func randomCEL(d dice) string {
	w := &celWriter{dice: d}
	var variables, validations, conditions []string
	for i := range d.IntN(3) {
		variables = append(variables, fmt.Sprintf("{name: v%d, expression: %q}", i, w.write("$l", "$l", "$t")))
		w.vars = append(w.vars, fmt.Sprint("variables.v", i))
	}
	for range 1 + d.IntN(2) {
		test := w.write("$b", "$b", "!$b")
		if len(variables) > 0 && d.IntN(3) == 0 {
			test = "size(dyn(variables.v0)) == 0"
		}
		validations = append(validations, fmt.Sprintf("{expression: %q, messageExpression: %q}", test, w.write(`"is " + string($t)`,
			`"found"`)))
	}
	if d.IntN(5) == 0 {
		conditions = append(conditions, fmt.Sprintf("{name: only, expression: %q}", w.test()))
	}
	return fmt.Sprintf("{variables: [%s], validations: [%s], matchCondition: [%s], failurePolicy: %s}",
		strings.Join(variables, ", "), strings.Join(validations, ", "), strings.Join(conditions, ", "), pick(d, "Fail", "Fail", "Ignore"))
}
