package object

import (
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// BuiltinShortNames returns the short names of Kubernetes' own kinds, for when there is no cluster to ask.
// A test compares them with a real API server's.
func BuiltinShortNames() map[schema.GroupKind][]string {
	names := map[schema.GroupKind][]string{}
	for group, entries := range map[string]string{
		"": "ComponentStatus=cs ConfigMap=cm Endpoints=ep Event=ev LimitRange=limits Namespace=ns Node=no PersistentVolume=pv " +
			"PersistentVolumeClaim=pvc Pod=po ReplicationController=rc ResourceQuota=quota Service=svc ServiceAccount=sa",
		"apiextensions.k8s.io": "CustomResourceDefinition=crd,crds",
		"apps":                 "DaemonSet=ds Deployment=deploy ReplicaSet=rs StatefulSet=sts",
		"autoscaling":          "HorizontalPodAutoscaler=hpa",
		"batch":                "CronJob=cj",
		"certificates.k8s.io":  "CertificateSigningRequest=csr",
		"events.k8s.io":        "Event=ev",
		"networking.k8s.io":    "IPAddress=ip Ingress=ing NetworkPolicy=netpol",
		"policy":               "PodDisruptionBudget=pdb",
		"scheduling.k8s.io":    "PriorityClass=pc",
		"storage.k8s.io":       "StorageClass=sc VolumeAttributesClass=vac",
	} {
		for entry := range strings.FieldsSeq(entries) {
			kind, short, _ := strings.Cut(entry, "=")
			names[schema.GroupKind{Group: group, Kind: kind}] = strings.Split(short, ",")
		}
	}
	return names
}
