package charts

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
)

func TestThePoolMayReadProvidersAndGetsTheirClientCertificate(t *testing.T) {
	const dir = "/etc/shardkeeper/provider-client"
	plain, chart := render(t), render(t, "--set=externalData.clientCertSecret=client")
	for _, role := range []string{name + "-coordinator", name + "-worker"} {
		require.NotContains(t, decode[corev1.ConfigMap](t, plain, "ConfigMap/"+role).Data["config.yaml"], "cert-dir")
		require.Contains(t, decode[corev1.ConfigMap](t, chart, "ConfigMap/"+role).Data["config.yaml"], "cert-dir: "+dir+"\n")
		pod := decode[appsv1.Deployment](t, chart, "Deployment/"+role).Spec.Template.Spec
		i := slices.IndexFunc(pod.Volumes, func(v corev1.Volume) bool { return v.Secret != nil && v.Secret.SecretName == "client" })
		require.GreaterOrEqual(t, i, 0, role)
		require.Contains(t, pod.Containers[0].VolumeMounts, corev1.VolumeMount{Name: pod.Volumes[i].Name, MountPath: dir, ReadOnly: true})
	}
	require.Contains(t, decode[rbacv1.ClusterRole](t, plain, "ClusterRole/"+namespace+":"+name+"-coordinator").Rules, rbacv1.PolicyRule{
		APIGroups: []string{"externaldata.gatekeeper.sh"}, Resources: []string{"providers"}, Verbs: []string{"list", "watch"},
	})
}
