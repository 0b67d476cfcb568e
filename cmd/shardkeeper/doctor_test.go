package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/cli/doctor"
	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

// diagnosis is doctor's exit code and results.
type diagnosis struct {
	t       *testing.T
	code    int
	results []doctor.Result
}

func diagnose(t *testing.T, args ...string) diagnosis {
	t.Helper()
	done := run(t, append([]string{"doctor", "-o", "jsonl"}, args...)...)
	require.NotEqual(t, 2, done.code, done.stderr)
	d := diagnosis{t: t, code: done.code}
	for line := range strings.Lines(done.stdout) {
		var result doctor.Result
		require.NoError(t, json.Unmarshal([]byte(line), &result))
		require.Equal(t, result.Outcome == doctor.OK, result.Fix == "", line)
		d.results = append(d.results, result)
	}
	return d
}

// has requires a result whose subject, message and fix match a pattern.
func (d diagnosis) has(outcome doctor.Outcome, pattern string) {
	d.t.Helper()
	for _, r := range d.results {
		if r.Outcome == outcome && regexp.MustCompile(pattern).MatchString(r.Subject+": "+r.Message+"; "+r.Fix) {
			require.True(d.t, d.code == 1 || !r.Fails())
			return
		}
	}
	d.t.Fatalf("no %s matches %q: %+v", outcome, pattern, d.results)
}

func (d diagnosis) passes() diagnosis {
	d.t.Helper()
	require.Zero(d.t, d.code, "%+v", d.results)
	return d
}

type doctorFixture struct {
	sandbox *testbed.Sandbox
	kube    *testbed.Kube
}

func (f doctorFixture) apply(t *testing.T, text string) {
	t.Helper()
	content := manifest.Read("test", strings.NewReader("---\n"+text))
	require.NoError(t, content.Err())
	require.NoError(t, f.kube.Apply(t.Context(), content.Objects()...))
}

// diagnose checks the example policies, as an administrator.
func (f doctorFixture) diagnose(t *testing.T, args ...string) diagnosis {
	t.Helper()
	args = testbed.WithDefaults(args, "--kubeconfig="+f.kube.Kubeconfig(testbed.Auditor), "--leader-election-namespace=default")
	return diagnose(t, append([]string{"--policies", examplePolicies}, args...)...)
}

func (f doctorFixture) redis(t *testing.T, lines ...string) *testbed.Redis {
	t.Helper()
	redis, err := f.sandbox.StartRedis(t.Context(), lines...)
	require.NoError(t, err)
	return redis
}

func (f doctorFixture) opa(t *testing.T, args ...string) *testbed.OPA {
	t.Helper()
	opa, err := f.sandbox.StartOPA(t.Context(), "", args...)
	require.NoError(t, err)
	return opa
}

func TestDoctor(t *testing.T) {
	f := doctorFixture{sandbox: testbed.For(t)}
	var err error
	f.kube, err = f.sandbox.StartKube(t.Context())
	require.NoError(t, err)
	f.apply(t, readText(t, exampleCluster+"/shop.yaml"))
	t.Run("passes a correct set-up, and changes nothing", f.testHealthy)
	t.Run("gives the rules that each role lacks", f.testPermissions)
	t.Run("names policies that are broken or match nothing", f.testPolicies)
	t.Run("checks each Provider", f.testProviders)
	t.Run("checks the Lease", f.testLease)
	t.Run("checks Redis", f.testRedis)
	t.Run("checks each OPA, and what it is to hold", f.testOPAs)
}

func (f doctorFixture) testHealthy(t *testing.T) {
	redis, opa := f.redis(t), f.opa(t)
	d := f.diagnose(t, "--redis-url", redis.URL(), "--replicate=v1/pods", "--opa-url", opa.URL()).passes()
	d.has(doctor.OK, "policies: constraints that compile: 3; that match an object: 3")
	d.has(doctor.OK, `Redis: \w+ \d+\.\d+`)
	d.has(doctor.OK, "OPA .* takes our writes")
	d.has(doctor.OK, "Lease default/shardkeeper: the first coordinator will create it")

	require.EqualValues(t, 0, redis.Do(t.Context(), "DBSIZE").Val())
	var data map[string]json.RawMessage
	require.NoError(t, opa.Do(http.MethodGet, "/data", "", &data))
	require.Empty(t, data)
	for _, verb := range []string{"create", "update", "patch", "delete"} {
		requests, err := f.kube.Requests(verb, "")
		require.NoError(t, err)
		for _, request := range requests {
			require.Equal(t, "selfsubjectaccessreviews", request.ObjectRef.Resource)
		}
	}
}

func (f doctorFixture) testPermissions(t *testing.T) {
	args := []string{
		"--redis-url", f.redis(t).URL(), "--replicate=apps/v1/deployments",
		"--coordinator-account=default/coordinator", "--worker-account=system:serviceaccount:default:worker",
	}
	d := f.diagnose(t, args...)
	d.has(doctor.Fault, "worker default/worker: it may not list, watch pods, which it needs to audit them")
	d.has(doctor.Fault, "worker .* deployments.apps, which it needs to replicate them")
	d.has(doctor.Fault, "coordinator .* may not get, update leases.coordination.k8s.io/shardkeeper in default.* a Role of its in default")
	d.has(doctor.Warning, "coordinator .* may not list pods, which it needs to count")

	// Granting the suggested rules must remove every fault.
	rules := map[string][]string{}
	for _, result := range d.results {
		if _, rule, found := strings.Cut(result.Fix, ": {"); found {
			role := strings.Fields(result.Subject)[0]
			rules[role] = append(rules[role], "{"+rule)
		}
	}
	for role, granted := range rules {
		f.apply(t, fmt.Sprintf(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: %[1]s}, rules: [%[2]s]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: %[1]s},
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: %[1]s},
  subjects: [{kind: ServiceAccount, namespace: default, name: %[1]s}]}`, role, strings.Join(granted, ", ")))
	}
	testbed.Eventually(t, func() error {
		if found := fmt.Sprint(f.diagnose(t, args...).results); strings.Contains(found, "may not") {
			return fmt.Errorf("rules are still missing: %s", found)
		}
		return nil
	})

	// A check that the user lacks the permission to make never passes.
	d = f.diagnose(t, append(args, "--kubeconfig", f.kube.Kubeconfig(testbed.Limited))...)
	d.has(doctor.Unchecked, "worker default/worker: its permissions: cannot create subjectaccessreviews")
	d.has(doctor.Unchecked, "PinnedImages/pods: whether it matches any object")
	d.has(doctor.Unchecked, "Lease default/shardkeeper")

	// One cause gives a few results, however many kinds and constraints it concerns.
	var many strings.Builder
	for i := range 20 {
		fmt.Fprintf(&many, "---\n{apiVersion: constraints.gatekeeper.sh/v1beta1, kind: PinnedImages, metadata: {name: all-%d}}\n", i)
	}
	args = []string{"--kubeconfig", f.kube.Kubeconfig(testbed.Limited), "--policies", file(t, "many.yaml", many.String())}
	d = f.diagnose(t, args...)
	require.Less(t, len(d.results), 10, "%+v", d.results)
	d.has(doctor.Unchecked, "and 22 more constraints: whether it matches")
	d.has(doctor.Fault, `worker .*it lacks permissions on \d\d more resources; add these rules to its ClusterRole: .*"configmaps",.*"pods"`)
}

func (f doctorFixture) testPolicies(t *testing.T) {
	constraint := func(name, match string) string {
		return documents(named("constraints.gatekeeper.sh/v1beta1", "PinnedImages", "name: "+name, "spec: {match: {"+match+"}}"))
	}
	d := f.diagnose(t, "--policies", file(t, "idle.yaml",
		constraint("elsewhere", `namespaces: [shopp], kinds: [{apiGroups: [""], kinds: [Pod]}]`)+
			constraint("plural", `kinds: [{apiGroups: [""], kinds: [Pods]}]`)))
	d.has(doctor.Warning, "PinnedImages/elsewhere: it matches no object.*spec.match")
	d.has(doctor.Warning, "PinnedImages/plural: .*spec.match")

	broken := file(t, "broken.yaml", strings.Replace(readText(t, examplePolicies+"/required-labels.yaml"), "sprintf", "sprint", 1))
	d = diagnose(t, "--kubeconfig", f.kube.Kubeconfig(testbed.Admin), "--policies", broken)
	d.has(doctor.Fault, "undefined function sprint")
	d.has(doctor.Fault, "no constraint can be evaluated")

	d = diagnose(t, "--kubeconfig", unreachableCluster(t), "--policies", broken)
	d.has(doctor.Fault, "API server: .*--kubeconfig")
	d.has(doctor.Unchecked, "cluster: permissions")
	d.has(doctor.Fault, "undefined function sprint")
	f.diagnose(t, "--reports=openreports").has(doctor.Fault, "Reports: the cluster does not serve .*ClusterReport")
}

func (f doctorFixture) testLease(t *testing.T) {
	redis := "--redis-url=" + f.redis(t).URL()
	f.diagnose(t, redis, "--leader-election-namespace=nowhere").has(doctor.Fault, "its namespace does not exist")
	f.apply(t, `{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {namespace: default, name: old},
		spec: {holderIdentity: gone, leaseDurationSeconds: 10, renewTime: "2020-01-01T00:00:00.000000Z"}}`)
	f.diagnose(t, redis, "--leader-election-id=old").has(doctor.Warning,
		"gone last renewed it at 2020-01-01T00:00:00Z, and nobody has taken over")
}

func (f doctorFixture) testRedis(t *testing.T) {
	with := func(lines ...string) diagnosis { return f.diagnose(t, "--redis-url", f.redis(t, lines...).URL()) }
	with("maxmemory 1gb", "maxmemory-policy allkeys-lru").has(doctor.Fault, "allkeys-lru.*set maxmemory-policy to noeviction")
	with("requirepass secret").has(doctor.Fault, "Redis: .*--redis-password-file")
	with("user default on nopass ~* &* +@all -info").has(doctor.Unchecked, `allow the user \+info`)
	with("user default on nopass ~* &* +@all -zadd").has(doctor.Fault, "(?i)Redis: .*zadd")
	with("replicaof 127.0.0.1 "+f.redis(t).Port).has(doctor.Fault, "Redis: .*master")

	gone := f.redis(t)
	gone.Kill()
	done := run(t, "doctor", "--kubeconfig", f.kube.Kubeconfig(testbed.Admin), "--leader-elect=false", "--audit=false",
		"--redis-url=redis://:hunter2@"+testbed.Loopback(gone.Port))
	require.Regexp(t, `(?m)^FAULT +Redis: .*refused.*\n +fix: `, done.is(t, 1, "1 fault, 0 warnings, 0 unchecked").stdout)
	require.NotContains(t, done.stdout, "hunter2")

	valkey, err := f.sandbox.StartValkey(t.Context())
	require.NoError(t, err)
	f.diagnose(t, "--redis-url", valkey.URL()).passes().has(doctor.OK, "Redis: Valkey")
	nodes, err := f.sandbox.StartRedisCluster(t.Context())
	require.NoError(t, err)
	f.diagnose(t, "--redis-url", nodes[0].URL()).passes()
}

func (f doctorFixture) testOPAs(t *testing.T) {
	guarded := f.opa(t, "--authentication=token", "--authorization=basic",
		file(t, "authz.rego", "package system.authz\ndefault allow := false\nallow if input.identity == \"right\""))
	bundled := f.opa(t, "--bundle", folder(t, ".manifest", `{"roots": ["kubernetes"]}`))
	stranger := httptest.NewServer(http.NotFoundHandler())
	defer stranger.Close()
	f.apply(t, `{apiVersion: v1, kind: ConfigMap, metadata: {namespace: shop, name: rules, labels: {openpolicyagent.org/policy: rego}},
		data: {a.rego: "package"}}`)

	d := f.diagnose(t, "--replicate=v1/pods,v1/podz", "--namespaces=shop", "--opa-service=shop/absent", "--opa-url", guarded.URL(),
		"--opa-url", bundled.URL(), "--opa-url", stranger.URL+"/v1")
	d.has(doctor.Fault, guarded.Port+"/v1: .*--opa-auth-token-file")
	d.has(doctor.Fault, bundled.Port+"/v1: one of its bundles owns the place data.kubernetes.pods")
	d.has(doctor.Fault, stranger.URL)
	d.has(doctor.Fault, "Service shop/absent: it has no Pods")
	d.has(doctor.Fault, "podz: not replicated")
	d.has(doctor.Fault, "shop/rules.*correct that key")
	f.diagnose(t, "--replicate=v1/pods", "--opa-url", guarded.URL(), "--opa-auth-token-file", file(t, "token", "right\n")).passes()
	f.diagnose(t, "--server", stranger.URL).has(doctor.Fault, "pool: .*not with Shardkeeper's API")
}
