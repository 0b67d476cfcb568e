package object

import (
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Scopes says whether each known kind is namespaced.
type Scopes map[schema.GroupKind]bool

// BuiltinScopes returns Kubernetes' own stored kinds, for when there is no cluster to ask.
// A test compares the list with a real API server.
func BuiltinScopes() Scopes {
	scopes := Scopes{}
	for _, api := range []struct{ group, namespaced, clusterScoped string }{
		{
			"",
			"ConfigMap Endpoints Event LimitRange PersistentVolumeClaim Pod PodTemplate " +
				"ReplicationController ResourceQuota Secret Service ServiceAccount",
			"ComponentStatus Namespace Node PersistentVolume",
		},
		{
			"admissionregistration.k8s.io", "",
			"MutatingAdmissionPolicy MutatingAdmissionPolicyBinding MutatingWebhookConfiguration " +
				"ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding ValidatingWebhookConfiguration",
		},
		{"apiextensions.k8s.io", "", "CustomResourceDefinition"},
		{"apiregistration.k8s.io", "", "APIService"},
		{"apps", "ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet", ""},
		{"autoscaling", "HorizontalPodAutoscaler", ""},
		{"batch", "CronJob Job", ""},
		{"certificates.k8s.io", "PodCertificateRequest", "CertificateSigningRequest ClusterTrustBundle"},
		{"coordination.k8s.io", "Lease LeaseCandidate", ""},
		{"discovery.k8s.io", "EndpointSlice", ""},
		{"events.k8s.io", "Event", ""},
		{"extensions", "DaemonSet Deployment Ingress NetworkPolicy ReplicaSet", "PodSecurityPolicy"},
		{"flowcontrol.apiserver.k8s.io", "", "FlowSchema PriorityLevelConfiguration"},
		{"networking.k8s.io", "Ingress NetworkPolicy", "IPAddress IngressClass ServiceCIDR"},
		{"node.k8s.io", "", "RuntimeClass"},
		{"policy", "PodDisruptionBudget", "PodSecurityPolicy"},
		{"rbac.authorization.k8s.io", "Role RoleBinding", "ClusterRole ClusterRoleBinding"},
		{"resource.k8s.io", "ResourceClaim ResourceClaimTemplate", "DeviceClass DeviceTaintRule ResourceSlice"},
		{"scheduling.k8s.io", "", "PriorityClass"},
		{"storage.k8s.io", "CSIStorageCapacity", "CSIDriver CSINode StorageClass VolumeAttachment VolumeAttributesClass"},
	} {
		for namespaced, kinds := range map[bool]string{true: api.namespaced, false: api.clusterScoped} {
			for kind := range strings.FieldsSeq(kinds) {
				scopes[schema.GroupKind{Group: api.group, Kind: kind}] = namespaced
			}
		}
	}
	return scopes
}
