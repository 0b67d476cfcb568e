package policy_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/policy/mutation"
)

type fields = map[string]any

// mutationGenerator makes mutators and workloads that use few names, so that they often meet. A few are invalid or odd.
// No mutator compares an integer with one of a workload, because gator reads those as floats, unlike Gatekeeper's audit.
type mutationGenerator struct{ *rand.Rand }

func oneOf[T any](g mutationGenerator, choices ...T) T { return choices[g.IntN(len(choices))] }

// usually returns the usual value, but one of the others once in n times.
func usually[T any](g mutationGenerator, n int, usual T, others ...T) T {
	if g.IntN(n) == 0 {
		return oneOf(g, others...)
	}
	return usual
}

// some keeps each field once in n times. It draws in the order of the pairs, so that a seed always gives the same case.
func (g mutationGenerator) some(n int, pairs ...any) fields {
	kept := fields{}
	for i := 0; i < len(pairs); i += 2 {
		if g.IntN(n) == 0 {
			kept[pairs[i].(string)] = pairs[i+1]
		}
	}
	return kept
}

func jsonValue(text string) json.RawMessage { return json.RawMessage(text) }

// generatedCase returns the YAML of some mutators, and of the Namespaces and workloads to audit.
func generatedCase(seed uint64) (mutators, objects string) {
	g := mutationGenerator{rand.New(rand.NewPCG(seed, 0))}
	document := func(apiVersion, kind string, metadata, spec fields) string {
		encoded, _ := json.Marshal(fields{"apiVersion": apiVersion, "kind": kind, "metadata": metadata, "spec": spec})
		return "\n---\n" + string(encoded)
	}
	// One invalid mutator makes gator refuse the whole case, so most cases have none.
	anyMutators := g.IntN(4) == 0
	for _, i := range g.Perm(1 + g.IntN(9)) {
		kind := oneOf(g, "Assign", "Assign", "Assign", "AssignMetadata", "AssignImage", "ModifySet")
		var text string
		for text == "" || (!anyMutators && !isValidMutator(text)) {
			text = document("mutations.gatekeeper.sh/v1alpha1", kind, fields{"name": fmt.Sprint("m", i)}, g.mutatorSpec(kind))
		}
		mutators += text
	}
	for _, name := range []string{"shop", "lab"} {
		objects += document("v1", "Namespace", fields{"name": name, "labels": g.some(2, "a", oneOf(g, "x", "z"))}, fields{})
	}
	for i := range 4 {
		metadata, spec := fields{"name": fmt.Sprint("w", i), "namespace": oneOf(g, "shop", "lab")}, fields{"template": g.podTemplate()}
		if i == 0 {
			objects += document("batch/v1", "CronJob", metadata, fields{"jobTemplate": fields{"spec": spec}})
		} else {
			objects += document("apps/v1", "Deployment", metadata, spec)
		}
	}
	return mutators, objects
}

func isValidMutator(text string) bool {
	_, err := mutation.Parse(manifest.Read("generated", strings.NewReader(text)).Documents[0].Object)
	return err == nil
}

func (g mutationGenerator) podTemplate() fields {
	spec := g.some(3, "hostPID", true, "securityContext", g.some(2, "user", 0), "tolerations", jsonValue(`[{"key":"a"},{"key":"b"}]`))
	containers := []any{}
	for range g.IntN(4) {
		container := g.some(2,
			"image", usually(g, 20, oneOf(g, "web", "web:1", "team/web:1", "r.io/web", "localhost/a/b@sha256:12", "r:5000/web:1@sha256:12"),
				"", "a/b:1/z", "/", "r.io/"),
			"args", oneOf(g, jsonValue(`[]`), jsonValue(`["-a"]`), jsonValue(`["-b","-a","-b",1.5]`)),
			"ports", oneOf(g, jsonValue(`[{"port":79}]`), jsonValue(`[{"port":"80"},{"port":81}]`)),
			"securityContext", usually[any](g, 60, g.some(2, "privileged", true, "user", 1000), nil, "text", []any{}))
		container["name"] = oneOf(g, "a", "b", "c")
		containers = append(containers, usually[any](g, 150, container, "text", nil))
	}
	spec[usually(g, 10, "containers", "initContainers")] = containers
	template := g.some(2, "metadata", g.some(2, "labels", g.some(2, "a", "x", "b", "z"), "annotations", g.some(2, "a", "old")))
	template["spec"] = spec
	return template
}

func (g mutationGenerator) match() fields {
	selector := func() any {
		return oneOf(g, fields{}, fields{"matchLabels": fields{oneOf(g, "a", "b"): "x"}},
			fields{"matchExpressions": []any{fields{"key": oneOf(g, "a", "b"), "operator": oneOf(g, "Exists", "DoesNotExist")}}})
	}
	return g.some(9, "labelSelector", selector(), "namespaceSelector", selector(), "source", oneOf(g, "All", "Generated", "Original"),
		"namespaces", []string{oneOf(g, "shop", "l*")}, "excludedNamespaces", []string{oneOf(g, "*op", "lab")},
		"name", oneOf(g, "w1-pod", "*-pod", "w0*"), "scope", oneOf(g, "*", "Namespaced", "Cluster"),
		"kinds", []any{fields{"apiGroups": []string{oneOf(g, "", "*")}, "kinds": []string{oneOf(g, "Pod", "Job", "*")}}})
}

func (g mutationGenerator) mutatorSpec(kind string) fields {
	spec := fields{"match": g.match()}
	if kind == "AssignMetadata" {
		spec["location"] = usually(g, 40, "metadata."+oneOf(g, "labels", "labels", "annotations")+"."+oneOf(g, "a", "b", `"x.io/c"`),
			"metadata.name", "metadata.labels", "metadata.labels[a: b]", "spec.labels.a", "metadata.labels.a.b")
		spec["parameters"] = fields{"assign": g.assignment(usually[any](g, 40, oneOf(g, "x", "z"), 1, nil))}
		return spec
	}
	target := usually(g, 5, "Pod", "Job", "Job", "Service")
	kinds := usually(g, 8, []string{target}, []string{"Pod", "Job"})
	applyTo := fields{"groups": []string{"", "batch"}, "versions": []string{"v1"}, "kinds": kinds}
	if g.IntN(6) == 0 {
		applyTo["operations"] = strings.Fields(usually(g, 8, oneOf(g, "CREATE", "UPDATE", "*", "UPDATE CREATE"),
			"DELETE", "* CREATE", "UPDATE UPDATE"))
	}
	steps, parameters := g.change(kind)
	steps = append(strings.Fields(usually(g, 100, "spec", "metadata", "status")), steps...)
	if target == "Job" {
		steps = append([]string{"spec", ".template", "." + steps[0]}, steps[1:]...)
	}
	var tests []any
	for range usually(g, 3, 0, 1, 1, 1, 2) {
		subPath := usually(g, 50, strings.Join(steps[:1+g.IntN(len(steps))], ""), "", "spec.other", "spec.")
		tests = append(tests, fields{"subPath": subPath, "condition": oneOf(g, "MustExist", "MustNotExist")})
	}
	if tests != nil {
		parameters["pathTests"] = tests
	}
	spec["applyTo"], spec["location"], spec["parameters"] = []any{applyTo}, g.misspell(strings.Join(steps, "")), parameters
	return spec
}

// change returns the steps of a location within a Pod's spec, and the parameters for it.
func (g mutationGenerator) change(kind string) (steps []string, parameters fields) {
	container := usually(g, 60, ".containers "+oneOf(g, "[name:*]", "[name:*]", "[name:a]", `[name:"b"]`),
		".containers", ".containers [id:*]")
	var location string
	switch kind {
	case "AssignImage":
		location = container + " .image"
		parameters = g.some(2,
			"assignDomain", usually(g, 15, oneOf(g, "m.io", "localhost:1", "a_b.c:80"), "plain", "a.", "a.b:x", "a.b/c"),
			"assignPath", usually(g, 15, oneOf(g, "new", "a/b__c--d", "a.b"), "r.io/x", "A", "a___b", "a/", "a:1"),
			"assignTag", usually(g, 15, oneOf(g, ":2", ":_a.b", "@sha256:"+strings.Repeat("aF", 16)), "2", ":", "@sha256:12", ":a/b"))
		if len(parameters) == 0 && g.IntN(10) > 0 {
			parameters["assignTag"] = ":3"
		}
	case "ModifySet":
		location = oneOf(g, container+" .args", container+" .args", ".tolerations", ".dns .searches")
		values := oneOf(g, `["-a"]`, `["-c","-b","-c"]`, `[{"key":"a"},{"key":"c"}]`, `[1.5]`, `[]`)
		parameters = fields{"operation": oneOf(g, "merge", "prune")}
		parameters["values"] = usually(g, 20, fields{"fromList": jsonValue(values)}, fields{})
	default:
		pair := oneOf(g, [2]string{".hostPID", "false"}, [2]string{".securityContext", `{"group":2.5}`},
			[2]string{".securityContext .user", "1000000"}, [2]string{container + " .securityContext", `{"user":1}`},
			[2]string{container + " .securityContext .privileged", "false"}, [2]string{container + " .image", `"set:1"`},
			[2]string{container + " .args", `["-b",1.5]`}, [2]string{container + " .ports [port:80] .name", `"http"`},
			[2]string{container + " .ports", `[{"port":80}]`}, [2]string{container + " .env [name:E]", `{"name":"E","value":"1"}`},
			[2]string{".containers [name:b]", `{"name":"b","image":"side"}`}, [2]string{".containers", `[{"name":"a"},{"name":"a"}]`})
		location, parameters = pair[0], fields{"assign": g.assignment(usually[any](g, 30, jsonValue(pair[1]), "text", fields{}, nil))}
	}
	return strings.Fields(usually(g, 25, location, container, container+" .name", container+" .image .x", ".tolerations [key:a] .x",
		".securityContext", container+" .ports [port:80]", container+" .args")), parameters
}

func (g mutationGenerator) assignment(value any) fields {
	fromMetadata := fields{"field": usually(g, 20, oneOf(g, "name", "namespace"), "uid")}
	return usually(g, 100, usually(g, 12, fields{"value": value}, fields{"fromMetadata": fromMetadata}),
		fields{}, fields{"value": "x", "fromMetadata": fromMetadata})
}

// misspell now and then puts a character into a location, which may or may not leave it valid.
func (g mutationGenerator) misspell(location string) string {
	at := g.IntN(len(location) + 1)
	character := oneOf(g, " ", " ", "\t", ".", "1", "-", `"`, `'`, `\`, "*", "[", "]", ":", "é")
	return usually(g, 12, location, location[:at]+character+location[at:])
}
