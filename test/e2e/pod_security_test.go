package e2e

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/policy/podsecurity"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

const (
	podSecurityLabel = "pod-security.kubernetes.io/"
	restrictedPod    = `{securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}},
		containers: [{name: c, image: i, securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}}]}`
	baselinePod   = `{containers: [{name: c, image: i}]}`
	privilegedPod = `{containers: [{name: c, image: i}], volumes: [{name: v, hostPath: {path: /}}]}`
)

// workloadOf returns a Pod, or another kind with a template for one.
func workloadOf(kind, key, podSpec string) string {
	template := "template: {metadata: {labels: {a: b}}, spec: " + podSpec + "}"
	job := strings.Replace(template, "spec: {", "spec: {restartPolicy: Never, ", 1)
	switch kind {
	case "Pod":
		return objectYAML("v1", kind, key, good, "spec: "+podSpec)
	case "PodTemplate":
		return objectYAML("v1", kind, key, good, template)
	case "ReplicationController":
		return objectYAML("v1", kind, key, good, "spec: {"+template+"}")
	case "Job":
		return objectYAML("batch/v1", kind, key, good, "spec: {"+job+"}")
	case "CronJob":
		return objectYAML("batch/v1", kind, key, good, `spec: {schedule: "0 0 * * *", jobTemplate: {spec: {`+job+"}}}")
	}
	return objectYAML("apps/v1", kind, key, good, "spec: {selector: {matchLabels: {a: b}}, "+template+"}")
}

// podSpec starts from a Pod that meets the restricted level, and changes a few of its fields.
func (c chooser) podSpec() string {
	often := func(usual string, others ...string) string {
		if c.IntN(8) > 0 {
			return usual
		}
		return c.of(others...)
	}
	container := func(name string) string {
		return fmt.Sprintf("{name: %s, image: i, resources: {limits: {cpu: 1}}, %s securityContext: {%s %s %s %s}}", name,
			often("", "ports: [{containerPort: 80, hostPort: 80}],", "ports: [{containerPort: 81}],"),
			often("allowPrivilegeEscalation: false,", "", "privileged: true,"),
			often("capabilities: {drop: [ALL]},", "", "capabilities: {drop: [ALL], add: [CHOWN]},", "capabilities: {add: [SYS_ADMIN]},"),
			often("", "runAsUser: 0,", "runAsNonRoot: false,", "seLinuxOptions: {type: spc_t},",
				"seLinuxOptions: {type: container_engine_t},"),
			often("", "seccompProfile: {type: Unconfined}", "appArmorProfile: {type: Unconfined}"))
	}
	spec := fmt.Sprintf("{%s %s %s securityContext: {%s %s %s}, containers: [%s, {name: d, image: i, %s %s}]}",
		often("", "hostNetwork: true,", "hostPID: true,", "hostIPC: true,", "hostUsers: false,", "os: {name: linux},"),
		often("", "volumes: [{name: v}],", "volumes: [{name: v, hostPath: {path: /}}],",
			"volumes: [{name: w, nfs: {server: s, path: /}}],"),
		c.rarely("initContainers: ["+container("init")+"],"),
		often("runAsNonRoot: true,", ""), often("seccompProfile: {type: RuntimeDefault},", ""),
		often("", "sysctls: [{name: kernel.msgmax, value: '1'}]", "sysctls: [{name: net.ipv4.tcp_keepalive_time, value: '1'}]"),
		container("c"),
		often("", "livenessProbe: {httpGet: {host: h, port: 1}},", "lifecycle: {preStop: {tcpSocket: {host: h, port: 1}}},"),
		"securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}")
	if strings.Contains(spec, "sysctls") {
		// The API server refuses these sysctls in the host's namespaces.
		spec = strings.NewReplacer("hostNetwork: true,", "", "hostIPC: true,", "").Replace(spec)
	}
	return spec
}

func TestPodSecurityGivesTheAPIServersAnswers(t *testing.T) {
	env := newEnvironment(t)
	c := chooser{rand.New(rand.NewPCG(*oracleSeed, 1))}
	var namespaces, workloads []string
	for _, level := range []string{podsecurity.Baseline, podsecurity.Restricted} {
		for _, version := range []string{"latest", "v1.0", "v1.22", "v1.29", "v1.99"} {
			name := level + "-" + strings.ReplaceAll(version, ".", "-")
			namespaces = append(namespaces,
				namespace(name, fmt.Sprintf("%[1]swarn: %s, %[1]swarn-version: %[3]s", podSecurityLabel, level, version)))
			for i := range 6 * *oracleRounds {
				kind := c.of("Pod", "Pod", "PodTemplate", "ReplicationController", "ReplicaSet", "Deployment", "StatefulSet", "DaemonSet",
					"Job", "CronJob")
				workloads = append(workloads, workloadOf(kind, fmt.Sprintf("%s/o%d", name, i), c.podSpec()))
			}
		}
	}
	env.apply(namespaces...)
	env.apply(workloads...)
	findings := env.auditComplete("--pod-security=labels")
	require.NoError(t, sameLines(rowsWithDetails(env.auditComplete("--pod-security=labels", "--no-shortcuts")), rowsWithDetails(findings)))

	server, grouped := env.dryRunner(), byObject(findings)
	for _, o := range env.parse(workloads...) {
		warnings, refusal := server.create(t.Context(), o)
		require.NoError(t, refusal)
		warning := strings.Join(slices.DeleteFunc(warnings, func(text string) bool { return !strings.Contains(text, "PodSecurity") }), "")
		// The API server joins the failed checks in one warning, and nothing may be left of it once ours are taken out.
		rest := warning
		for _, f := range grouped[idOf(o)] {
			require.Contains(t, warning, fmt.Sprintf(`PodSecurity "%s:%s": `, f.Constraint.Name, gjson.GetBytes(f.Details, "version").Str))
			require.Contains(t, rest, f.Message, idOf(o))
			rest = strings.Replace(rest, f.Message, "", 1)
		}
		if len(grouped[idOf(o)]) == 0 {
			require.Empty(t, warning, idOf(o))
		} else {
			require.Regexp(t, `^would violate PodSecurity "[^"]*": (, )*$`, rest, idOf(o))
		}
	}
	t.Logf("%d findings on %d objects agree", len(findings), len(workloads))
	require.Greater(t, len(findings), len(workloads)/4)

	pool, _ := env.pool(2, "--pod-security=labels")
	pool.awaitFindings(findings)
}

func TestPodSecurityFollowsTheLabelsOfNamespaces(t *testing.T) {
	env := newEnvironment(t)
	env.apply(namespace("a", good), workloadOf("Pod", "a/p", privilegedPod))
	pool := env.run("--pod-security=labels")
	pool.expect()
	for _, c := range []struct{ labels, action string }{
		{"audit: baseline", "dryrun"},
		{"audit: baseline, " + podSecurityLabel + "warn: baseline", "warn"},
		{"enforce: baseline, " + podSecurityLabel + "warn: baseline, " + podSecurityLabel + "warn-version: v1.20", "deny"},
	} {
		env.apply(namespace("a", podSecurityLabel+c.labels))
		testbed.Eventually(t, func() error {
			found, err := pool.findingsWithoutGaps("")
			if err == nil && (len(found) != 1 || found[0].EnforcementAction != c.action) {
				err = fmt.Errorf("with %s, the findings are %v", c.labels, found)
			}
			return err
		})
	}
	code, body, err := pool.get(api.PodSecurityPath)
	require.NoError(t, err)
	require.Equal(t, http.StatusNotFound, code)
	require.Contains(t, body, "--pod-security=restricted")
}

func TestPodSecurityReadinessIsWhatTheAPIServerSaysOfALabel(t *testing.T) {
	env := newEnvironment(t)
	c := chooser{rand.New(rand.NewPCG(*oracleSeed, 2))}
	for i := range 10 * *oracleRounds {
		name := fmt.Sprint("team-", i)
		env.apply(namespace(name, c.rarely(podSecurityLabel+"enforce-version: v1.18", podSecurityLabel+"warn: restricted")),
			workloadOf("Pod", name+"/p", c.podSpec()))
	}
	done := runCommand(t, plainBuild, "pod-security", env.kubeconfig(), "-o", "json")
	require.Equal(t, 0, done.ExitCode(), done.stderr)
	var readiness podsecurity.Readiness
	require.NoError(t, json.Unmarshal([]byte(done.stdout), &readiness))

	server, seen := env.dryRunner(), map[string]bool{}
	for _, n := range readiness.Namespaces {
		want := podsecurity.Privileged
		for _, level := range []string{podsecurity.Baseline, podsecurity.Restricted} {
			warnings, err := server.apply(t.Context(), env.parse(namespace(n.Name, podSecurityLabel+"enforce: "+level))[0])
			require.NoError(t, err)
			if len(warnings) == 0 {
				want = level
			}
		}
		require.Equal(t, want, n.Level, n.Name)
		seen[want] = true
	}
	require.Len(t, seen, 3, "each level occurs")

	pool, _ := env.pool(2, "--pod-security=restricted")
	pool.await(func(status api.Status) error {
		return sameLines([]string{"true"}, []string{fmt.Sprint(status.Complete)})
	})
	testbed.Eventually(t, func() error {
		var fromPool podsecurity.Readiness
		_ = json.Unmarshal([]byte(runCommand(t, plainBuild, "pod-security", "--server", pool.url, "-o", "json").stdout), &fromPool)
		return sameLines([]string{fmt.Sprint(true, false, readiness.Namespaces)},
			[]string{fmt.Sprint(fromPool.Complete, fromPool.Stale, fromPool.Namespaces)})
	})
}

func TestThePageShowsWhatEachNamespaceCouldEnforce(t *testing.T) {
	program := chromium(t)
	env := newEnvironment(t)
	env.apply(namespace("shop", podSecurityLabel+"enforce: privileged"), workloadOf("CronJob", "shop/backup", privilegedPod),
		workloadOf("Deployment", "shop/web", baselinePod), namespace("bank", good), workloadOf("Deployment", "bank/api", restrictedPod))
	pool := env.run("--pod-security=restricted")
	b := newBrowser(t, program)
	b.open(pool.url + "/#/pod-security")
	b.awaitText("tr[data-key=bank]", `no label\s+restricted`)
	b.awaitText("tr[data-key=shop]", `privileged\s+privileged\s+CronJob/backup restrictedVolumes\s*$`)

	env.apply(workloadOf("CronJob", "shop/backup", restrictedPod))
	b.awaitText("tr[data-key=shop]", `baseline\s+Deployment/web allowPrivilegeEscalation`)
	b.resize(390, 700)
	require.Empty(t, b.eval(offScreen))
	b.press("Deployment/web")
	b.awaitText("main", `must set securityContext.allowPrivilegeEscalation=false`)
}
