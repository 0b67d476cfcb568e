package charts

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shardkeeper/shardkeeper/test/testbed"
)

const smallPool = "{coordinator: {replicas: 1}, worker: {replicas: 1}, autoscaling: {mode: none}}"

func (c *cluster) generated() []string {
	return []string{c.secret("api", "token"), c.secret("redis", "password"), c.secret("redis-tls", "tls.key"), c.caCertificate()}
}

// Argo CD and helm template cannot see the cluster, and apply what they render at each sync.
func TestTheDefaultValuesRenderTheSameTwiceAndWork(t *testing.T) {
	c := newCluster(t)
	sync := func() string {
		manifests, err := helm(t, "template", release, "./shardkeeper", imageFlag)
		require.NoError(t, err, manifests)
		c.apply(manifests)
		return manifests
	}
	first := sync()
	c.eventually(func() error {
		jobs, err := c.client.BatchV1().Jobs(namespace).List(t.Context(), metav1.ListOptions{})
		if err == nil && (len(jobs.Items) != 1 || jobs.Items[0].Status.Succeeded != 1) {
			err = fmt.Errorf("the Jobs are %v", jobs.Items)
		}
		return err
	})
	generated := c.generated()
	require.NotEqual(t, generated[0], generated[1])

	require.Equal(t, first, sync())
	require.Equal(t, generated, c.generated())
	c.awaitRollouts()
	c.eventually(func() error {
		status, err := c.api().status()
		if err == nil && len(status.Workers) != 2 {
			err = fmt.Errorf("the workers are %v", status.Workers)
		}
		return err
	})
	require.NoError(t, c.redis(generated[1]).Ping(t.Context()).Err())
}

func TestAnUpgradeKeepsTheSecretsOfTheLastReleaseAndRenewsADeletedOne(t *testing.T) {
	const lastRelease = "016e34e"
	archive := filepath.Join(t.TempDir(), "chart.tgz")
	if exec.Command("git", "-C", testbed.Root(), "archive", "--prefix=shardkeeper/", "-o", archive,
		lastRelease+":charts/shardkeeper").Run() != nil {
		t.Skipf("it installs the commit %s, which this checkout's history lacks", lastRelease)
	}
	c := newCluster(t)
	output, err := helm(t, "install", release, archive, c.kubeconfig(), imageFlag, values(t, smallPool))
	require.NoError(t, err, output)
	c.awaitRollouts()
	token, password := c.secret("api", "token"), c.secret("redis", "password")
	ledger := c.kubelet.running(ofComponent("redis"))

	c.install(values(t, smallPool))
	authority := c.caCertificate()
	require.NoError(t, c.client.CoreV1().Secrets(namespace).Delete(t.Context(), name+"-tls", metav1.DeleteOptions{}))
	c.install(values(t, smallPool), "--set=coordinator.podLabels.restarted=once")
	c.eventually(func() error {
		if c.caCertificate() == authority {
			return fmt.Errorf("the ConfigMap %s-ca has the old CA", name)
		}
		_, err := c.api().status()
		return err
	})
	require.Equal(t, []string{token, password}, []string{c.secret("api", "token"), c.secret("redis", "password")})
	require.Equal(t, ledger, c.kubelet.running(ofComponent("redis")))
}

// kedaRule is the check that KEDA's webhook makes of a ScaledObject, for each HPA of the same Deployment.
const kedaRule = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: scaledobjects.keda.sh}
spec:
  group: keda.sh
  scope: Namespaced
  names: {kind: ScaledObject, plural: scaledobjects}
  versions: [{name: v1alpha1, served: true, storage: true,
    schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: keda}
spec:
  paramKind: {apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler}
  matchConstraints: {resourceRules: [{apiGroups: [keda.sh], apiVersions: ["*"], resources: ["*"], operations: [CREATE, UPDATE]}]}
  validations:
    - message: the workload is already managed by an HPA
      expression: >-
        has(params.metadata.ownerReferences) ||
        object.metadata.annotations[?'scaledobject.keda.sh/transfer-hpa-ownership'].orValue('') == 'true' &&
        object.spec.advanced.horizontalPodAutoscalerConfig.?name.orValue('') == params.metadata.name
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: keda}
spec: {policyName: keda, validationActions: [Deny], paramRef: {selector: {}, parameterNotFoundAction: Allow}}`

func TestTheAutoscalerCanChangeToKEDAAndBack(t *testing.T) {
	c := newControlPlane(t)
	c.apply(kedaRule)
	hpas := c.client.AutoscalingV2().HorizontalPodAutoscalers(namespace)
	upgrade := func(mode string) (installed []autoscalingv2.HorizontalPodAutoscaler) {
		output, err := helm(t, "upgrade", "--install", release, "./shardkeeper", c.kubeconfig(), imageFlag,
			"--set=autoscaling.keda.serverAddress=http://prometheus,autoscaling.mode="+mode)
		require.NoError(t, err, output)
		list, err := hpas.List(t.Context(), metav1.ListOptions{})
		require.NoError(t, err)
		return list.Items
	}
	ours := upgrade("cpu")[0]
	plain := parse(t, `{apiVersion: keda.sh/v1alpha1, kind: ScaledObject, metadata: {namespace: pool, name: plain, annotations: {a: b}},
		spec: {advanced: {horizontalPodAutoscalerConfig: {}}}}`)
	c.eventually(func() error {
		if c.kube.Apply(t.Context(), plain...) == nil {
			return fmt.Errorf("KEDA's rule is not in force beside the HPA %s", ours.Name)
		}
		return nil
	})

	for range 2 {
		require.Empty(t, upgrade("keda"))
		// KEDA creates its HPA under the name that it was given, and the garbage collector deletes it after the ScaledObject.
		owner := metav1.OwnerReference{APIVersion: "keda.sh/v1alpha1", Kind: "ScaledObject", Name: name + "-worker", UID: "any"}
		kedas := metav1.ObjectMeta{Name: ours.Name, OwnerReferences: []metav1.OwnerReference{owner}}
		_, err := hpas.Create(t.Context(), &autoscalingv2.HorizontalPodAutoscaler{ObjectMeta: kedas, Spec: ours.Spec},
			metav1.CreateOptions{})
		require.NoError(t, err)
		require.Len(t, upgrade("cpu"), 2)
		require.NoError(t, hpas.Delete(t.Context(), kedas.Name, metav1.DeleteOptions{}))
		left := upgrade("cpu")
		require.Len(t, left, 1)
		ours = left[0]
	}
}
