package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

//nolint:gochecknoglobals // Flags must exist before the test binary parses them.
var kubeMgmtChart = flag.String("kube-mgmt-chart", "", "the folder of kube-mgmt's Helm chart, to test the image in its Pod")

const swappedImage = "example.com/shardkeeper:v1"

func TestTheImageCanReplaceKubeMgmtsInItsPod(t *testing.T) {
	t.Run("a Pod like the chart's", func(t *testing.T) { runSwappedPod(t, shell(t, ".", "cat testdata/sidecar.yaml")) })
	for name, values := range map[string]string{
		"the chart's defaults": "replicas=1",
		"the chart with replication": "useHttps=false,mgmt.namespaces={*},mgmt.replicate.cluster={v1/namespaces}," +
			"rbac.extraRules[0].apiGroups={*},rbac.extraRules[0].resources={namespaces},rbac.extraRules[0].verbs={list,watch}," +
			"bootstrapPolicies.extra=package extra",
	} {
		t.Run(name, func(t *testing.T) {
			if *kubeMgmtChart == "" {
				t.Skip("it needs -kube-mgmt-chart")
			}
			runSwappedPod(t, shell(t, ".", `"$HELM" template opa "$CHART" --namespace default --set "$VALUES"`,
				"HELM="+testbed.Tool("helm"), "CHART="+*kubeMgmtChart,
				"VALUES=mgmt.image.repository=example.com/shardkeeper,mgmt.image.tag=v1,"+values))
		})
	}
}

// imageWithBase lays out the image. This machine's BusyBox stands in for a base image of that name.
func imageWithBase(t *testing.T) image {
	built := followDockerfile(t, false)
	if strings.HasPrefix(built.base, "busybox:") {
		if _, err := exec.LookPath("busybox"); err != nil && os.Getenv("CI") == "" {
			t.Skip("it needs busybox on the PATH")
		}
		shell(t, built.root, `mkdir -p bin; cp "$(command -v busybox)" bin; bin/busybox --install bin`)
	}
	return built
}

// runSwappedPod runs the Pod of a Deployment as processes, and waits until a policy has reached its OPA.
func runSwappedPod(t *testing.T, manifests string) {
	sandbox := testbed.For(t)
	built := imageWithBase(t)
	kube, err := sandbox.StartKube(t.Context())
	require.NoError(t, err)
	content := manifest.Read("rendered", strings.NewReader(manifests+`
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: rules, labels: {openpolicyagent.org/policy: rego}}, data: {a.rego: package a}}`))
	require.NoError(t, content.Err())
	var deployment appsv1.Deployment
	for _, o := range content.Objects() {
		if !strings.HasPrefix(o.GetKind(), "Cluster") {
			o.SetNamespace("default")
		}
		if o.GetKind() == "Deployment" {
			require.NoError(t, runtime.DefaultUnstructuredConverter.FromUnstructured(o.Object, &deployment))
		} else {
			require.NoError(t, kube.Apply(t.Context(), o))
		}
	}
	pod := deployment.Spec.Template.Spec
	config, err := kube.RESTConfig(testbed.Admin)
	require.NoError(t, err)
	core := corev1client.NewForConfigOrDie(config)
	local := mountVolumes(t, sandbox, core, pod)

	require.Len(t, pod.InitContainers, 1)
	require.Equal(t, swappedImage, pod.InitContainers[0].Image)
	command := local(pod.InitContainers[0].Command)
	initial := exec.CommandContext(t.Context(), filepath.Join(built.root, command[0]), command[1:]...)
	initial.Env = []string{"PATH=" + strings.ReplaceAll(built.root+built.path, ":", ":"+built.root)}
	output, err := initial.CombinedOutput()
	require.NoError(t, err, "%s", output)
	require.Contains(t, filepath.SplitList(built.path), "/bin", "not every build of BusyBox finds its programs without the PATH")

	token, err := core.ServiceAccounts("default").
		CreateToken(t.Context(), pod.ServiceAccountName, &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	require.NoError(t, err)
	kubeconfig := filepath.Join(sandbox.Dir, "pod.kubeconfig")
	cluster := &clientcmdapi.Cluster{Server: config.Host, CertificateAuthority: config.CAFile}
	require.NoError(t, testbed.WriteKubeconfig(kubeconfig, cluster, token.Status.Token))
	binary, err := testbed.Binary(false)
	require.NoError(t, err)
	require.Equal(t, swappedImage, pod.Containers[1].Image)
	require.Empty(t, pod.Containers[1].Command, "the image's entrypoint is what runs")
	opa, err := sandbox.Start("opa", testbed.Tool("opa"), append(local(pod.Containers[0].Args), "--skip-version-check")...)
	require.NoError(t, err)
	sidecar, err := sandbox.Start("mgmt", binary, append(local(pod.Containers[1].Args), "--kubeconfig="+kubeconfig)...)
	require.NoError(t, err)

	require.NoError(t, sidecar.Await(t.Context(), func() error {
		rules, err := core.ConfigMaps("default").Get(t.Context(), "rules", metav1.GetOptions{})
		if status := rules.Annotations["openpolicyagent.org/kube-mgmt-status"]; err != nil || status != `{"status":"ok"}` {
			return errors.Join(err, fmt.Errorf("the policy's status is %q, and OPA's log is:\n%s", status, opa.Tail()))
		}
		if !strings.Contains(sidecar.Log(), "OPA is whole") {
			return errors.New("OPA is not ready")
		}
		return nil
	}))
	require.NotContains(t, sidecar.Log(), "is ignored")
	require.NotContains(t, sidecar.Log(), "forbidden")
}

// mountVolumes makes a folder for each volume, which is mounted at /NAME. It returns a function that rewrites
// the paths and OPA's address in a command.
func mountVolumes(t *testing.T, sandbox *testbed.Sandbox, core corev1client.CoreV1Interface, pod corev1.PodSpec) func([]string) []string {
	port, err := sandbox.Port()
	require.NoError(t, err)
	pairs := []string{"0.0.0.0:8181", testbed.Loopback(port), "127.0.0.1:8181", testbed.Loopback(port)}
	for _, volume := range pod.Volumes {
		folder := t.TempDir()
		pairs = append(pairs, "/"+volume.Name, folder)
		if volume.Secret != nil {
			secret, err := core.Secrets("default").Get(t.Context(), volume.Secret.SecretName, metav1.GetOptions{})
			require.NoError(t, err)
			for key, value := range secret.Data {
				require.NoError(t, os.WriteFile(filepath.Join(folder, key), value, 0o600))
			}
		}
	}
	return func(command []string) []string {
		command = slices.Clone(command)
		for i, word := range command {
			command[i] = strings.NewReplacer(pairs...).Replace(word)
		}
		return command
	}
}
