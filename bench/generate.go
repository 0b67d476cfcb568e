package main

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/kubernetes/scheme"
)

type generator struct {
	*rand.Rand
	objects []runtime.Object
}

// generate is deterministic. A fifth of the apps share one namespace, and a few violate each built-in policy.
func generate(apps, namespaces int, seed uint64) []runtime.Object {
	g := &generator{Rand: rand.New(rand.NewPCG(seed, 0))}
	for i := range namespaces {
		g.add(namespace(i, map[string]string{"stage": pick(g, "production", "production", "test")}))
	}
	for i := range apps {
		home := 0
		if !g.oneIn(5) {
			home = g.IntN(namespaces)
		}
		g.app(namespaceName(home), fmt.Sprintf("app-%d", i))
	}
	return g.objects
}

func namespaceName(i int) string { return fmt.Sprintf("team-%d", i) }

func namespace(i int, labels map[string]string) *corev1.Namespace {
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespaceName(i), Labels: labels}}
}

// encode returns the objects as JSON, with the apiVersion and kind that typed objects leave empty.
func encode(objects []runtime.Object) ([]json.RawMessage, error) {
	encoded := make([]json.RawMessage, len(objects))
	for i, o := range objects {
		kinds, _, err := scheme.Scheme.ObjectKinds(o)
		if err != nil {
			return nil, err
		}
		o.GetObjectKind().SetGroupVersionKind(kinds[0])
		if encoded[i], err = json.Marshal(o); err != nil {
			return nil, err
		}
	}
	return encoded, nil
}

func (g *generator) add(objects ...runtime.Object) { g.objects = append(g.objects, objects...) }
func (g *generator) oneIn(n int) bool              { return g.IntN(n) == 0 }
func (g *generator) token() string                 { return fmt.Sprintf("%08x", g.Uint32()) }

func pick[T any](g *generator, choices ...T) T { return choices[g.IntN(len(choices))] }

// unique usually returns the name. Now and then it returns a value that other apps share, to violate the uniqueness policies.
func (g *generator) unique(name string) string {
	if g.oneIn(25) {
		return fmt.Sprintf("copied-%d", g.IntN(1+len(g.objects)/1000))
	}
	return name
}

func (g *generator) app(namespace, name string) {
	selector := &metav1.LabelSelector{MatchLabels: map[string]string{"app": name}}
	meta := metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{"app": name}}
	if !g.oneIn(10) {
		meta.Labels["owner"] = namespace
	}
	template := corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: meta.Labels}, Spec: g.podSpec(name)}
	replicas := pick[int32](g, 1, 1, 2, 2, 2, 3, 3, 4, 6, 16)
	g.add(
		&corev1.ServiceAccount{ObjectMeta: meta},
		&corev1.ConfigMap{ObjectMeta: meta, Data: map[string]string{"salt": g.token()}},
		&appsv1.Deployment{ObjectMeta: meta, Spec: appsv1.DeploymentSpec{Replicas: &replicas, Selector: selector, Template: template}},
		&appsv1.ReplicaSet{ObjectMeta: meta, Spec: appsv1.ReplicaSetSpec{Replicas: &replicas, Selector: selector, Template: template}},
		&corev1.Service{ObjectMeta: meta, Spec: corev1.ServiceSpec{
			Selector: map[string]string{"app": g.unique(name)}, Ports: []corev1.ServicePort{{Port: 80}},
		}},
	)
	if g.oneIn(2) {
		g.add(&networkingv1.Ingress{
			ObjectMeta: meta, Spec: networkingv1.IngressSpec{Rules: []networkingv1.IngressRule{{Host: g.unique(name) + ".example.com"}}},
		})
	}
	for range replicas {
		g.add(g.pod(meta, template.Spec))
	}
}

func (g *generator) podSpec(app string) corev1.PodSpec {
	settings := &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: app}}
	spec := corev1.PodSpec{
		ServiceAccountName: app,
		Containers:         []corev1.Container{g.container(app)},
		Volumes:            []corev1.Volume{{Name: "settings", VolumeSource: corev1.VolumeSource{ConfigMap: settings}}},
	}
	if g.oneIn(3) {
		spec.Containers = append(spec.Containers, g.container("sidecar"))
	}
	if g.oneIn(30) {
		spec.Volumes = append(spec.Volumes,
			corev1.Volume{Name: "logs", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/var/log"}}})
	}
	return spec
}

func (g *generator) container(name string) corev1.Container {
	registry := "registry.example.com"
	version := g.token()
	if g.oneIn(12) {
		registry = "mirror.example.org"
	}
	if g.oneIn(20) {
		version = "latest"
	}
	c := corev1.Container{
		Name: name, Image: fmt.Sprintf("%s/%s:%s", registry, name, version),
		SecurityContext: &corev1.SecurityContext{Privileged: new(g.oneIn(40))},
		VolumeMounts:    []corev1.VolumeMount{{Name: "settings", MountPath: "/etc/settings"}},
	}
	for i := range g.IntN(12) {
		c.Env = append(c.Env, corev1.EnvVar{Name: fmt.Sprintf("OPTION_%d", i), Value: g.token()})
	}
	if !g.oneIn(12) {
		c.Resources.Limits = corev1.ResourceList{
			corev1.ResourceMemory: resource.MustParse(pick(g, "128Mi", "256Mi", "512Mi", "1Gi", "2Gi", "4Gi")),
		}
	}
	if !g.oneIn(12) {
		c.ReadinessProbe = &corev1.Probe{ProbeHandler: corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt32(80)}}}
	}
	return c
}

// suffix is what the API server appends to a generateName.
func (g *generator) suffix() string {
	const alphabet = "bcdfghjklmnpqrstvwxz2456789"
	suffix := make([]byte, 5)
	for i := range suffix {
		suffix[i] = alphabet[g.IntN(len(alphabet))]
	}
	return string(suffix)
}

// pod differs from its siblings as a real one does: in name, node, token volume and status.
func (g *generator) pod(meta metav1.ObjectMeta, spec corev1.PodSpec) *corev1.Pod {
	meta.Name += "-" + g.suffix()
	pod := &corev1.Pod{ObjectMeta: meta, Spec: *spec.DeepCopy()}
	pod.Spec.NodeName = fmt.Sprintf("node-%d", g.IntN(100))
	access := "kube-api-access-" + g.suffix()
	token := &corev1.ProjectedVolumeSource{
		Sources: []corev1.VolumeProjection{{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{Path: "token"}}},
	}
	pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: access, VolumeSource: corev1.VolumeSource{Projected: token}})
	pod.Status = corev1.PodStatus{
		Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}},
	}
	for i := range pod.Spec.Containers {
		c := &pod.Spec.Containers[i]
		c.VolumeMounts = append(c.VolumeMounts,
			corev1.VolumeMount{Name: access, MountPath: "/var/run/secrets/kubernetes.io/serviceaccount"})
		pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses,
			corev1.ContainerStatus{Name: c.Name, Image: c.Image, Ready: true, ContainerID: "containerd://" + g.token()})
	}
	return pod
}
