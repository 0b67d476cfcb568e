package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const unrootable = `package teams["example.com/blue"]` + "\nx := 1"

// besideBundle starts an OPA that has another team's bundle before it first asks the pool for ours.
func (e *environment) besideBundle(port, text string, roots ...string) opa {
	service, bundle := e.foreignBundle(text, roots...)
	config := strings.NewReplacer("services: {", "services: {"+service+", ", "bundles: {", "bundles: {"+bundle+", ").
		Replace(bundleConfig("http://127.0.0.1:"+port, "kubernetes", ""))
	o := e.opa(config)
	o.expect("theirs/x", "1")
	return o
}

func TestWhatAnOPARefusesInABundleHoldsUpNothingElse(t *testing.T) {
	env := newEnvironment(t)
	port, err := env.sandbox.Port()
	require.NoError(t, err)
	o := env.besideBundle(port, "package theirs\nx := 1\nf(a) := a", "theirs", "default/taken")
	change := 0
	changesArrive := func() {
		t.Helper()
		change++
		env.apply(configMapWith("default/later", asPolicy, "a.rego", fmt.Sprint("package later\nn := ", change)),
			configMapWith("default/values", asData, "n", fmt.Sprint(change)))
		o.expect("later/n", fmt.Sprint(change))
		o.expect("default/values/n", fmt.Sprint(change))
		env.expectStatus("default/later", statusOK)
	}
	env.apply(configMapWith("default/edited", asPolicy, "a.rego", "package edited\nx := 1"))
	// The OPA meets this one before it has had any bundle of ours, so its reports do not show yet which bundle is ours.
	env.apply(configMapWith("default/first", asPolicy, "a.rego", "package theirs.first"))
	env.run("--namespaces=default", "--listen=127.0.0.1:"+port)
	changesArrive()
	env.expectStatus("default/first", "theirs overlaps theirs/first")
	o.expect("shardkeeper/_bundles/kubernetes/ready", "false")

	for _, refused := range []struct{ name, role, text, want string }{
		{"slash", asPolicy, unrootable, "cannot take the name of its package as a root"},
		{"overlap", asPolicy, "package theirs.sub\nx := 1", "theirs overlaps theirs/sub"},
		{"arity", asPolicy, "package arity\n\nx := data.theirs.f(1, 2)", `"line":3`},
		{"taken", asData, "1", "root default/taken is in multiple bundles"},
		{"edited", asPolicy, unrootable, "cannot take the name of its package as a root"},
		{"edited", asPolicy, "package theirs.other\ny := 1", "theirs overlaps theirs/other"},
	} {
		env.apply(configMapWith("default/"+refused.name, refused.role, "a.rego", refused.text))
		changesArrive()
		env.expectStatus("default/"+refused.name, `"status":"error"`, refused.want)
		require.NoError(t, o.compare("edited/x", 1.0), "an OPA keeps the version that it has")
	}

	env.apply(configMapWith("default/overlap", asPolicy, "a.rego", "package repaired\nx := 1"))
	o.expect("repaired/x", "1")
	env.expectStatus("default/overlap", statusOK)
}

func TestAPolicyThatOnlyPushCanDeliverIsInError(t *testing.T) {
	env := newEnvironment(t)
	env.apply(configMapWith("default/slash", asPolicy, "a.rego", unrootable), configMapWith("default/fine", asPolicy, "a", "package a"))
	pool := env.run("--namespaces=default", env.opa("").flag())
	env.expectStatus("default/slash", statusOK)
	env.opa(bundleConfig(pool.url, "kubernetes", "")).expectPolicies("default/fine/a/policy.rego")
	env.expectStatus("default/slash", `"status":"error"`, "bundles leave it out")
	env.expectStatus("default/fine", statusOK)
}

func TestABundleWithoutRootsPutsEveryConfigMapInError(t *testing.T) {
	for way, want := range map[string]string{"push": "all paths owned by bundle", "bundle": "specify empty root paths"} {
		t.Run(way, func(t *testing.T) {
			env := newEnvironment(t)
			port, err := env.sandbox.Port()
			require.NoError(t, err)
			env.apply(configMapWith("default/rules", asPolicy, "a.rego", "package a\nx := 1"),
				configMapWith("default/values", asData, "a", "1"))
			healthy := env.opa("")
			args := []string{"--namespaces=default", "--listen=127.0.0.1:" + port, healthy.flag()}
			if way == "push" {
				service, bundle := env.foreignBundle("package theirs\nx := 1", "")
				owned := env.opa("services: {" + service + "}\nbundles: {" + bundle + "}")
				owned.expect("theirs/x", "1")
				args = append(args, owned.flag())
			} else {
				env.besideBundle(port, "package theirs\nx := 1", "")
			}
			env.run(args...)
			healthy.expect("a/x", "1")
			env.expectStatus("default/rules", `"status":"error"`, want)
			env.expectStatus("default/values", `"status":"error"`, want)
		})
	}
}
