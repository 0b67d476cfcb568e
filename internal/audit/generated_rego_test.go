package audit

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
)

// dice writes random code and objects over one small vocabulary, so that they meet.
type dice struct{ *rand.Rand }

func pick[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

func (d dice) scalar() string {
	return pick(d, `"x"`, `"x"`, `"y"`, `"a"`, `"xa"`, `"ya"`, `""`, "0", "1", "1", "true", "false", "null")
}

// fill replaces each placeholder, from the left, with what its function returns.
func fill(form string, parts map[byte]func() string) string {
	var text strings.Builder
	for i := 0; i < len(form); i++ {
		if form[i] == '$' {
			i++
			text.WriteString(parts[form[i]]())
		} else {
			text.WriteByte(form[i])
		}
	}
	return text.String()
}

// regoWriter writes one template. A rule uses only those before it.
type regoWriter struct {
	dice
	functions, values, sets, records []string
	vars                             []string
	named, depth                     int
	inventory                        bool
}

func (w *regoWriter) parts() map[byte]func() string {
	or := func(names []string, form, otherwise string) string {
		if len(names) == 0 {
			return fill(otherwise, w.parts())
		}
		return pick(w.dice, names...) + fill(form, w.parts())
	}
	return map[byte]func() string{
		'c': w.scalar, 't': w.term, 'r': w.reference, 'k': func() string { return pick(w.dice, "a", "b", "m", "l") },
		'l': func() string {
			return pick(w.dice, "input.review.object.spec.l", "input.review.object.spec.l", "input.review.object.spec.m", w.reference())
		},
		'P': w.predicate,
		'f': func() string { return or(w.functions, "($t)", "$r") },
		'g': func() string { return or(w.functions, "($r, $c)", "$r") },
		'w': func() string { return or(w.values, "", "$r") },
		's': func() string { return or(w.sets, "", "{$r, $r}") },
		'q': func() string { return or(w.records, "", `{{"k": "a", "v": $r}}`) },
		'v': func() string { return or(w.vars, "", "$r") },
		'C': func() string { return w.closure(func() string { return w.body(2) }) },
		'I': func() string {
			return w.closure(func() string { body := w.body(2); return w.term() + " | " + body })
		},
		'O': func() string {
			return w.closure(func() string { body := w.body(2); return w.term() + ": " + w.term() + " | " + body })
		},
	}
}

// predicate tests a value against a constant.
func (w *regoWriter) predicate() string {
	return fill(pick(w.dice, `startswith($t, "x")`, `endswith($r, "a")`, `contains($r, input.parameters.a)`, `startswith("xa", $r)`,
		`regex.match("^[xy]a", $t)`, `regex.match(input.parameters.a, $r)`, `$r in {"x", "ya"}`,
		`strings.any_prefix_match($r, ["y", "a"])`, `strings.any_suffix_match($l, input.parameters.l)`,
		`startswith($r, trim_suffix(input.parameters.l[_], "a"))`), w.parts())
}

func (w *regoWriter) closure(write func() string) string {
	outer := w.vars
	defer func() { w.vars = outer }()
	w.vars = slices.Clone(outer)
	return write()
}

func (w *regoWriter) reference() string {
	if len(w.vars) > 0 && w.IntN(3) > 0 {
		return pick(w.dice, w.vars[len(w.vars)-1], pick(w.dice, w.vars...)) + pick(w.dice, "", "", ".a", ".b", ".m.a", "[0]")
	}
	if w.IntN(5) == 0 {
		return "input." + pick(w.dice, "parameters.a", "parameters.l", "parameters.none", "review.name", "review.namespace",
			"review.operation",
			"review.kind.kind", "review.object.metadata.name", "review.namespaceObject.metadata.annotations.a", "review.object")
	}
	return "input.review.object.spec" + pick(w.dice, "", ".a", ".a", ".b", ".b", ".l", ".m", ".m.a", ".m.b", ".l[0]", ".l[1].a")
}

func (w *regoWriter) term() string {
	if w.depth > 2 || w.IntN(2) == 0 {
		return pick(w.dice, w.reference, w.reference, w.reference, w.scalar)()
	}
	w.depth++
	defer func() { w.depth-- }()
	return fill(pick(w.dice, "$f", "$f", "$w", "[$t, $t]", "{$t, $t}", `{"a": $t, "b": $t}`, "{$r: $t}", "count($l)", "count($s)",
		"count($v)",
		`sprintf("%v", [$t])`, `sprintf("%v-%v", $l)`, `concat("", [$r, $r])`, `object.get($r, "$k", $t)`,
		`object.get($r, ["m", "$k"], $c)`,
		`object.get($r, $r, $c)`, `object.get(input.review.object.spec, input.parameters.l, $c)`, "object.keys($r)",
		"array.concat($l, [$t])",
		"($s | $s)", "($s - $s)", "($t == $t)", "($t != $c)", "($P)", "($t in $l)", "($t in $s)", "type_name($t)", "json.marshal($t)",
		"[$I]", "{$I}", "count([$I])", "count({$I})", "{$O}", "$v[$v]", "input.review.object.spec[$v]"), w.parts())
}

func (w *regoWriter) fresh() string {
	w.named++
	return fmt.Sprint("v", w.named)
}

func (w *regoWriter) expression() string {
	x, y := w.fresh(), w.fresh()
	bind := func(form string, names ...string) string {
		text := fill(form, w.parts())
		w.vars = append(w.vars, names...)
		return text
	}
	switch n := w.IntN(20); {
	case n < 8:
		return bind(pick(w.dice, x+" := $t", x+" := $t", x+" := $l[_]", x+" := $l[_]", x+" := $s[_]", "$s["+x+"]", "$l["+x+"]",
			x+" := $f",
			"["+x+", _] := $l", `{"a": `+x+`, "b": _} := $r`, `$q[{"k": "$k", "v": `+x+`}]`, x+" := data.lib.none[_]"), x)
	case n < 10:
		return bind(pick(w.dice, "some "+x+", "+y+" in $l", "some "+x+", "+y+" in $s", "walk($r, ["+x+", "+y+"])",
			"["+x+", "+y+"] = [$t, $t]"), x, y)
	case n < 11 && w.depth < 2:
		w.depth++
		defer func() { w.depth-- }()
		domain := bind(pick(w.dice, "$l", "$s"))
		return "every " + x + " in " + domain + " { " + w.closure(func() string { w.vars = append(w.vars, x); return w.body(1) }) + " }"
	}
	return bind(pick(w.dice, "", "", "not ") + pick(w.dice, "$r", "$t == $t", "$r == $c", "$r == $c", "$t != $t", "$t != $c",
		"$r = $r", "$f", "$f", "$w", "$s[$t]",
		"$t in $l", "$g", "is_string($t)", "$r > 0", "$P", "$P", `$w with input as {"review": {"object": {"spec": $r}}}`))
}

func (w *regoWriter) body(most int) string {
	var lines []string
	for range 1 + w.IntN(most) {
		lines = append(lines, w.expression())
	}
	return strings.Join(lines, "; ")
}

// scan reads the inventory, mostly in ways that can be indexed.
func (w *regoWriter) scan() string {
	other, name := w.fresh(), w.fresh()
	parts := w.parts()
	parts['o'] = func() string { return other + ".spec" + pick(w.dice, ".a", ".a", ".b", ".m", ".m.a", ".l") }
	parts['x'], parts['n'] = func() string { return other }, func() string { return name }
	lines := []string{fill(pick(w.dice, "$x := data.inventory.namespace[_][_].Thing[$n]",
		"$x := data.inventory.namespace[input.review.namespace].v1.Thing[$n]",
		"$x := data.inventory.namespace[$r][_][_][$n]",
		"data.inventory.namespace[_].v1.Thing[$n].spec.$k == $r; $x := input.review.object",
		"$l[_].a = data.inventory.namespace[input.review.namespace][_][_][$n].spec.l[_].a; $x := input.review.object",
		"some $n; $x = data.inventory.namespace[_].v1.Thing[$n].spec.m"), parts)}
	for range 1 + w.IntN(3) {
		call := "$o"
		if len(w.functions) > 0 {
			call = pick(w.dice, w.functions...) + "($o)"
		}
		lines = append(lines, fill(pick(w.dice, "$o == $r", "$r == $o", "$o = $t",
			"$x.spec.l[_].a == input.review.object.spec.l[_].a", call+" == $r", call, "not "+call,
			"$n != input.review.name", "$o != $r", "$o", "$f", "[$o, $o] == [$r, $r]",
			"count({[k, v] | v := $x.spec.m[k]} - {[k, v] | v := input.review.object.spec.m[k]}) == 0", "count({$o} - $s) == 0"), parts))
	}
	w.vars = append(w.vars, other, name)
	return strings.Join(lines, "; ")
}

// define writes a rule, whose head is filled in once the body has bound its variables.
func (w *regoWriter) define(head, value string, arguments ...string) string {
	w.vars = arguments
	body := w.body(3)
	if w.inventory && w.IntN(2) == 0 && (len(arguments) == 0 || w.IntN(8) == 0) {
		body = pick(w.dice, "", body+"; ")
		if body == "" {
			w.vars = arguments
		}
		body += w.scan()
	}
	if value != "" {
		body += "; out := " + fill(value, w.parts())
	}
	return head + " { " + body + " }\n"
}

func randomRego(d dice) string {
	w := &regoWriter{dice: d, inventory: d.IntN(3) == 0}
	text := "import future.keywords\n"
	for i := range d.IntN(5) {
		name, kind := fmt.Sprint("r", i), d.IntN(5)
		if kind == 1 && d.IntN(2) == 0 {
			text += "default " + name + " = " + d.scalar() + "\n"
		}
		for range 1 + d.IntN(2) {
			switch value := pick(d, "$t", "$v", "true", `sprintf("%v", [$r])`); kind {
			case 0:
				text += w.define(name+"(p) = out", value, "p") + pick(d, "", "", "else = p\n", "else = 1\n",
					name+"("+d.scalar()+") = 1\n")
			case 1:
				text += w.define(name+" = out", value)
			case 2:
				text += w.define(name+"[out]", value)
			case 3:
				text += fill(`$n[{"k": k, "v": v}] { v := input.review.object.spec[k]$p }`, map[byte]func() string{
					'n': func() string { return name }, 'p': func() string { return pick(d, "", "[_]", ".a") },
				}) + "\n"
			default:
				text += w.define(name+`[out] = input.review.object.spec.b`, value)
			}
		}
		names := []*[]string{&w.functions, &w.values, &w.sets, &w.records, &w.values}[kind]
		*names = append(*names, name)
	}
	for range 1 + d.IntN(2) {
		text += w.define(pick(d, `violation[{"msg": out}]`, `violation[{"msg": "found", "details": out}]`), pick(d,
			`sprintf("%v", [$t])`, `sprintf("%v %v", [$v, $r])`, "$f", `"found"`))
	}
	return text
}
