package main

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/cli/doctor"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

// ruleOf returns a template, and a constraint that matches everything.
func ruleOf(rego string) string {
	return fmt.Sprintf(`---
{apiVersion: templates.gatekeeper.sh/v1, kind: ConstraintTemplate, metadata: {name: signed},
  spec: {crd: {spec: {names: {kind: Signed}}}, targets: [{target: admission.k8s.gatekeeper.sh, rego: %q}]}}
---
{apiVersion: constraints.gatekeeper.sh/v1beta1, kind: Signed, metadata: {name: images}}
---
`, "package signed\n"+rego)
}

func auditWith(t *testing.T, p *testbed.Provider, rego, objects string, args ...string) commandResult {
	t.Helper()
	policies := file(t, "policies.yaml", ruleOf(rego)+p.Manifest("signatures", 60))
	return runWith(t, objects, append([]string{"audit", "-f", "-", "--policies", policies, "--cert-dir", p.CertDir}, args...)...)
}

func TestAnAuditAsksProviders(t *testing.T) {
	p := testbed.StartProvider(t, testbed.Rejecting("app:3", "digest-of-app:4"))
	var pods strings.Builder
	for i := range 60 {
		fmt.Fprintf(&pods, "---\n{apiVersion: v1, kind: Pod, metadata: {name: p%d}, spec: {containers: [{image: 'app:%d'}]}}\n", i, i%20)
	}
	auditWith(t, p, testbed.SignedRego, pods.String()).is(t, 1, "3 violations")
	require.Len(t, slices.Compact(slices.Sorted(slices.Values(slices.Concat(p.Requests()...)))), 20)

	// The second call depends on the first, and both are in a function whose arguments are plain strings.
	const chained = `ask(key) = result { result := external_data({"provider": "signatures", "keys": [key]}) }
	unsigned(image) { ask(image).responses[0][1] == "signed"; count(ask(concat("", ["digest-of-", image])).errors) > 0 }
	violation[{"msg": input.review.name}] { unsigned(input.review.object.spec.containers[_].image) }`
	before := len(p.Requests())
	want := auditWith(t, p, chained, pods.String(), "--no-shortcuts").is(t, 1, "3 violations").stdout
	require.Len(t, p.Requests()[before:], 20+19, "one request for each distinct call")
	require.Contains(t, want, "p44")
	require.Equal(t, want, auditWith(t, p, chained, pods.String()).stdout)
	require.Equal(t, want, auditWith(t, p, chained, pods.String(), "--external-data-provider-response-cache-ttl=0").stdout)

	auditWith(t, p, testbed.SignedRego, podWith("a"), "--enable-external-data=false").is(t, 2, "--enable-external-data is false")
	run(t, "audit", "-f", exampleCluster, "--cert-dir", t.TempDir()).is(t, 2, "--cert-dir: ")
}

func TestAFailingProviderIsAGapWhateverTheTemplateMakesOfIt(t *testing.T) {
	p := testbed.StartProvider(t, func(w http.ResponseWriter, _ *http.Request, _ []string) {
		testbed.WriteProviderResponse(w, "no database")
	})
	ignored := auditWith(t, p, testbed.SignedRego, podWith("a")).is(t, 2, "the Provider signatures has failed")
	require.NotContains(t, ignored.stderr, "no database")
	const reporting = `violation[{"msg": sprintf("%v", [external_data({"provider": "signatures", "keys": ["a"]})])}] { true }`
	require.Contains(t, auditWith(t, p, reporting, podWith("a")).is(t, 2, "has failed").stdout,
		`{"errors": [], "responses": [], "status_code": 200, "system_error": "no database"}`)

	invalid := ruleOf(testbed.SignedRego) + strings.Replace(p.Manifest("signatures", 1), "https:", "http:", 1)
	runWith(t, podWith("a"), "audit", "-f", "-", "--policies", file(t, "p.yaml", invalid)).
		is(t, 2, "spec.url must be").is(t, 2, "the Provider signatures is not among the policies, or is invalid")
}

func TestProvidersThatMustNotBeCalled(t *testing.T) {
	p := testbed.StartProvider(t, testbed.Rejecting())
	together := ruleOf(testbed.SignedRego) + p.Manifest("signatures", 60) + "\n---\n" + podWith("a")
	runWith(t, together, "audit", "-f", "-", "--cert-dir", p.CertDir).is(t, 2, "because it is among the audited files")
	runWith(t, together, "audit", "-f", "-", "--cert-dir", p.CertDir, "--policies", file(t, "p.yaml", ruleOf(testbed.SignedRego))).
		is(t, 2, "is not among the policies")

	parts := strings.Split(ruleOf(testbed.SignedRego), "---")
	suite := folder(t, "template.yaml", "---"+parts[1], "constraint.yaml", "---"+parts[2], "pod.yaml", podWith("a"), "suite.yaml",
		"kind: Suite\napiVersion: test.gatekeeper.sh/v1alpha1\ntests: ["+testOf("{object: pod.yaml, assertions: [{violations: no}]}")+"]")
	require.Contains(t, run(t, "verify", suite).is(t, 1, "").stdout, "no provider is ever called")
	require.Empty(t, p.Requests())
}

func TestSecretsReachAProviderOnlyWhereTheNetworkIsAllowed(t *testing.T) {
	p := testbed.StartProvider(t, testbed.Rejecting())
	const secret = `---
{apiVersion: v1, kind: Secret, data: {a: private}, stringData: {a: private},
  metadata: {name: s, annotations: {kubectl.kubernetes.io/last-applied-configuration: private}}}`
	sending := func(key string) string {
		return `violation[{"msg": "x"}] { external_data({"provider": "signatures", "keys": [` + key + `]}).errors[_] }`
	}
	for _, key := range []string{
		"input.review.object.data.a", "input.review.object.stringData[_]", "input.review.object.metadata.annotations[_]",
		"json.marshal(input)", "data.inventory.namespace[_][_][_][_].data.a",
	} {
		auditWith(t, p, sending(key), secret).is(t, 2, "it can read the contents of Secrets")
	}
	require.Empty(t, p.Requests())
	const aliased = `ask(request) = request
	violation[{"msg": "x"}] { ask({"provider": "signatures", "keys": [input.review.object.data.a]}).errors[_] with ask as external_data }`
	auditWith(t, p, aliased, secret).is(t, 2, "it can read the contents of Secrets")
	auditWith(t, p, sending("input.review.name"), secret).is(t, 0, "")
	auditWith(t, p, sending("input.review.name"), secret, "--no-shortcuts").is(t, 0, "")
	auditWith(t, p, sending("input.review.object.data.a"), secret, "--allow-network-builtins").is(t, 0, "")
	require.Equal(t, [][]string{{"s"}, {"s"}, {"private"}}, p.Requests())
}

func TestATemplateWhoseKeysNeverRepeatEnds(t *testing.T) {
	t.Parallel()
	const rego = `violation[{"msg": "x"}] { external_data({"provider": "signatures", "keys": [uuid.rfc4122("a")]}).errors[_] }`
	auditWith(t, testbed.StartProvider(t, testbed.Rejecting()), rego, podWith("a")).is(t, 2, "more than the limit of 256 answers")
}

func (f doctorFixture) testProviders(t *testing.T) {
	p := testbed.StartProvider(t, testbed.Rejecting())
	rule, provider := file(t, "rule.yaml", ruleOf(testbed.SignedRego)), file(t, "provider.yaml", "---\n"+p.Manifest("signatures", 60))
	f.diagnose(t, "--policies", rule).has(doctor.Fault, "Signed/images: it calls external_data, and no valid Provider")
	f.diagnose(t, "--policies", rule, "--policies", provider).has(doctor.Fault, "Provider/signatures: .*--cert-dir")
	f.diagnose(t, "--policies", rule, "--policies", provider, "--cert-dir", p.CertDir).has(doctor.OK, "Provider/signatures")
	require.Equal(t, [][]string{nil}, p.Requests())
}
