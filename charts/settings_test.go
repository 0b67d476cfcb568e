package charts

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/shardkeeper/shardkeeper/test/testbed"
)

// coordinatorStarts reports whether the binary accepts the chart's settings and replicationConfig. It needs no servers for that.
func coordinatorStarts(t *testing.T, binary, settings, replication string) bool {
	sandbox := testbed.For(t)
	unused, err := sandbox.Port()
	require.NoError(t, err)
	kubeconfig := filepath.Join(sandbox.Dir, "kubeconfig")
	require.NoError(t, testbed.WriteKubeconfig(kubeconfig, &clientcmdapi.Cluster{Server: "https://" + testbed.Loopback(unused)}, "none"))
	args := []string{
		"coordinator", "--kubeconfig=" + kubeconfig, "--redis-url=redis://" + testbed.Loopback(unused),
		"--listen=" + testbed.Loopback("0"), "--leader-election-namespace=" + namespace,
	}
	for flag, text := range map[string]string{"config": settings, "replication-config": replication} {
		if text != "{}" {
			path, err := sandbox.Write(flag+".yaml", []byte(text))
			require.NoError(t, err)
			args = append(args, "--"+flag+"="+path)
		}
	}
	process, err := sandbox.Start("coordinator", binary, args...)
	require.NoError(t, err)
	defer process.Kill()
	testbed.Eventually(t, func() error {
		if process.Exited() || strings.Contains(process.Log(), "msg=serving") {
			return nil
		}
		return errors.New("it has neither started nor failed")
	})
	return strings.Contains(process.Log(), "msg=serving")
}

func TestTheChartAndTheBinaryAcceptTheSameSettings(t *testing.T) {
	t.Parallel()
	testbed.SkipIfShort(t)
	binary, err := testbed.Binary(false)
	require.NoError(t, err)
	check := func(settings, replication string, valid bool) {
		text := fmt.Sprintf("{rbac: {readSecrets: true}, settings: %s, replicationConfig: %s}", settings, replication)
		output, err := helm(t, "template", "./shardkeeper", imageFlag, values(t, text))
		require.Equal(t, valid, err == nil, "the chart, with %s: %s", text, output[:min(len(output), 500)])
		require.Equal(t, valid, coordinatorStarts(t, binary, settings, replication), "the binary, with %s", text)
	}
	check(`{audit-interval: 0.5, evaluation-timeout: 1m30s, worker-timeout: 2500ms, shards: 4096, constraint-violations-limit: 0,
  leader-elect-lease-duration: "4", leader-elect-renew-deadline: 3.5s, replicate: ["", "V1/Pods, apps/v1/deployments", v1/pods],
  replicate-path: /k8s/live/, namespaces: ["*"], policy-value: "", write-mode: [reports=create-only], pool: a.B_c,
  external-data-provider-response-cache-ttl: 0s, history-age: 30d, history-size: 64Mi, owner-key: example.com/team,
  opa-service: "https://opa/opa:api"}`, "{}", true)
	check("{audit: false, reports: none}", `{resources: [{resource: v1/secrets, keep: [metadata.labels, 'a["b.c"][*].d']}],
  bundles: [{name: kubernetes, deltas: true}, {name: b, resources: [{resource: secrets, namespaces: [a]}]}]}`, true)
	for _, settings := range []string{
		"audit-interval: 0", "audit-interval: 0s", "evaluation-timeout: 1day", "worker-timeout: 2", "shards: 4097", "write-qps: 0",
		"kube-api-burst: 0", "constraint-violations-limit: -1", "leader-elect-lease-duration: 7.9s", "leader-elect-retry-period: 6",
		"replicate: [pods]", "replicate: [v1/services, example.com/v1/services]", "replicate: [v1/secrets]", "namespaces: [Shop]",
		"replicate: [v1/pods], replicate-path: system", "replicate: [v1/pods], replicate-path: a//b",
		`namespaces: [a], data-label: "a b"`, "opa-url: [opa]", "opa-service: opa", "pool: a/b", "write-mode: [events=create-only]",
		"audit: false, reports: wgpolicy", "history-size: lots", `owner-key: "a b"`,
	} {
		check("{"+settings+"}", "{}", false)
	}
	for _, replication := range []string{
		"resources: []", "resources: [{resource: v1/pods, kep: [spec]}]", "resources: [{resource: v1/pods, keep: [a..b]}]",
		"resources: [{resource: v1/pods}, {resource: v1/pods}]", "bundles: [{name: a}]", "bundles: [{name: kubernetes, data: true}]",
		"bundles: [{name: a, resources: [{resource: pods}]}]",
	} {
		check("{}", "{"+replication+"}", false)
	}
}
