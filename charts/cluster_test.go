package charts

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/shardkeeper/shardkeeper/internal/util/loop"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

const (
	restricted = `{apiVersion: v1, kind: Namespace, metadata: {name: ` + namespace + `, labels:
		{pod-security.kubernetes.io/enforce: restricted, pod-security.kubernetes.io/warn: restricted}}}`
	pollInterval = 250 * time.Millisecond
)

// cluster is a control plane with one namespace under the restricted Pod Security profile, and a fake kubelet for that namespace.
type cluster struct {
	t       *testing.T
	sandbox *testbed.Sandbox
	kube    *testbed.Kube
	client  *kubernetes.Clientset
	kubelet *kubelet
}

// newCluster marks the test as parallel, and starts a cluster. The arguments are for kube-controller-manager.
func newCluster(t *testing.T, args ...string) *cluster {
	t.Helper()
	return newControlPlane(t).withPods(args...)
}

// withPods starts the controllers and the kubelet. The arguments are for kube-controller-manager.
func (c *cluster) withPods(args ...string) *cluster {
	t := c.t
	t.Helper()
	config, err := c.kube.RESTConfig(testbed.Admin)
	require.NoError(t, err)
	c.start("kube-controller-manager", append([]string{
		c.kubeconfig(), "--secure-port=0", "--leader-elect=false",
		"--controllers=horizontalpodautoscaling,deployment,replicaset,disruption,job",
		"--horizontal-pod-autoscaler-sync-period=2s",
	}, args...)...)
	c.kubelet = startKubelet(t, c.sandbox, c.client, config)
	return c
}

// newControlPlane is newCluster with only an API server, so no Pod runs.
func newControlPlane(t *testing.T) *cluster {
	t.Helper()
	t.Parallel()
	return newControlPlaneIn(t, testbed.For(t))
}

// newControlPlaneIn takes arguments for the API server.
func newControlPlaneIn(t *testing.T, sandbox *testbed.Sandbox, args ...string) *cluster {
	t.Helper()
	c := &cluster{t: t, sandbox: sandbox}
	var err error
	c.kube, err = c.sandbox.StartKube(t.Context(), args...)
	require.NoError(t, err)
	config, err := c.kube.RESTConfig(testbed.Admin)
	require.NoError(t, err)
	c.client, err = kubernetes.NewForConfig(config)
	require.NoError(t, err)
	c.apply(restricted)
	return c
}

func (c *cluster) kubeconfig() string { return "--kubeconfig=" + c.kube.Kubeconfig(testbed.Admin) }

func (c *cluster) start(program string, args ...string) {
	c.t.Helper()
	process, err := c.sandbox.Start(program, testbed.Tool(program), args...)
	require.NoError(c.t, err)
	logOnFailure(c.t, process)
}

func logOnFailure(t *testing.T, process *testbed.Process) {
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("%s:\n%s", process.Name, process.Tail())
		}
	})
}

func (c *cluster) apply(text string) {
	c.t.Helper()
	require.NoError(c.t, c.kube.Apply(c.t.Context(), parse(c.t, text)...))
}

// eventually polls slowly, since tests run side by side.
func (c *cluster) eventually(try func() error) {
	c.t.Helper()
	testbed.Eventually(c.t, func() error {
		err := try()
		if err != nil {
			loop.Sleep(c.t.Context(), pollInterval)
		}
		return err
	})
}

// install installs or upgrades the release, waits for its rollouts, and returns its notes.
func (c *cluster) install(args ...string) string {
	c.t.Helper()
	output, err := helm(c.t, append([]string{"upgrade", "--install", release, "./shardkeeper", c.kubeconfig(), imageFlag}, args...)...)
	require.NoError(c.t, err, output)
	require.NotContains(c.t, output, "PodSecurity")
	c.awaitRollouts()
	return output
}

func (c *cluster) awaitRollouts() {
	c.t.Helper()
	c.eventually(func() error {
		deployments, err := c.client.AppsV1().Deployments(namespace).List(c.t.Context(), metav1.ListOptions{})
		if err != nil {
			return err
		}
		var pods int32
		for _, d := range deployments.Items {
			want := *d.Spec.Replicas
			status := d.Status
			pods += want
			if status.ObservedGeneration < d.Generation || status.UpdatedReplicas != want ||
				status.AvailableReplicas != want || status.Replicas != want {
				return fmt.Errorf("%s has not rolled out: %v", d.Name, status)
			}
		}
		if running := len(c.kubelet.running(nil)); running != int(pods) {
			return fmt.Errorf("%d Pods run, and not %d", running, pods)
		}
		return nil
	})
}

func (c *cluster) deployment(component string) *appsv1.Deployment {
	c.t.Helper()
	d, err := c.client.AppsV1().Deployments(namespace).Get(c.t.Context(), name+"-"+component, metav1.GetOptions{})
	require.NoError(c.t, err)
	return d
}

func (c *cluster) secret(component, key string) string {
	c.t.Helper()
	secret, err := c.client.CoreV1().Secrets(namespace).Get(c.t.Context(), name+"-"+component, metav1.GetOptions{})
	require.NoError(c.t, err)
	require.NotEmpty(c.t, secret.Data[key])
	return string(secret.Data[key])
}

func ofComponent(component string) map[string]string {
	return map[string]string{"app.kubernetes.io/component": component}
}
