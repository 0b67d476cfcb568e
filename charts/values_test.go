package charts

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/labels"
)

func TestTheChartPassesHelmsLinter(t *testing.T) {
	for _, file := range []string{"--values=shardkeeper/values.yaml", example("external-metric.yaml"), example("keda.yaml")} {
		output, err := helm(t, "lint", "--strict", "./shardkeeper", imageFlag, file)
		require.NoError(t, err, output)
	}
}

func TestBadValuesAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		`workers: {replicas: 3}`:                                               "workers",
		`settings: {write-statuss: false}`:                                     "write-statuss",
		`settings: {write-status: "false"}`:                                    "write-status",
		`settings: {opa-auth-token: secret}`:                                   "opa-auth-token",
		`autoscaling: {mode: memory}`:                                          "mode",
		`autoscaling: {minReplicas: 11}`:                                       "autoscaling.minReplicas is above autoscaling.maxReplicas",
		`autoscaling: {mode: keda}`:                                            "needs autoscaling.keda.serverAddress",
		`worker: {resources: {requests: {cpu: null}}}`:                         "needs worker.resources.requests.cpu",
		`redis: {url: "redis://me:secret@host"}`:                               "redis.url holds a password",
		`rbac: {extraRead: [{apiGroups: ["*"], resources: ["*"]}]}`:            "set rbac.readSecrets",
		`rbac: {extraRead: [{apiGroups: [""], resources: [a], verbs: [get]}]}`: "verbs",
		`settings: {replicate: [v1/secrets]}`:                                  "set rbac.readSecrets",
		`auth: {enabled: false, grants: [api=serviceaccount:a/b]}`:             "auth.grants needs auth.enabled",
		`policies: {files: {a.yaml: a}, existingConfigMap: b}`:                 "not both",
		`{policies: {existingConfigMap: a}, settings: {manage-crds: true}}`:    "manage-crds has no use",
		`{opa: {caSecret: a}, settings: {opa-allow-insecure: true}}`:           "not both",
		`auth: {grants: ["bundle:shop=serviceaccount:a/b"]}`:                   "no such bundle",
		`access: {subjects: [{kind: Group, name: a}]}`:                         "access.subjects needs access.enabled",
		`{access: {enabled: true}, tls: {enabled: false}}`:                     "access.enabled needs tls.enabled",
		`policies: {files: {labels: a}}`:                                       "labels",
	} {
		output, err := helm(t, "template", "./shardkeeper", imageFlag, values(t, text))
		require.Error(t, err, text)
		require.Contains(t, output, want, text)
	}
	output, err := helm(t, "template", "./shardkeeper")
	require.Error(t, err)
	require.Contains(t, output, "set image.repository")
}

func TestWorkersOnlyReadAndSecretsOnlyOnRequest(t *testing.T) {
	const everything = `settings: {manage-crds: true, reports: openreports, emit-audit-events: true,
  namespaces: ["*"], replicate: [v1/pods], opa-service: opa/opa}`
	for _, readSecrets := range []bool{false, true} {
		args := []string{values(t, everything)}
		if readSecrets {
			args = append(args, "--set=rbac.readSecrets=true")
		}
		chart := render(t, args...)
		reachesSecrets := false
		for key := range chart {
			if !strings.Contains(key, "Role/") {
				continue
			}
			for _, rule := range decode[rbacv1.ClusterRole](t, chart, key).Rules {
				require.NotContains(t, rule.APIGroups, "*", key)
				if key == "Role/"+namespace+":"+name+"-secrets" {
					require.NotEmpty(t, rule.ResourceNames)
					require.Subset(t, []string{name + "-api", name + "-ca", name + "-redis", name + "-redis-tls", name + "-tls"},
						rule.ResourceNames)
					continue
				}
				reachesSecrets = reachesSecrets || slices.Contains(rule.APIGroups, "") &&
					(slices.Contains(rule.Resources, "secrets") || slices.Contains(rule.Resources, "*"))
				if strings.Contains(key, "-worker") {
					require.Subset(t, []string{"get", "list", "watch"}, rule.Verbs, key)
				}
			}
		}
		require.Equal(t, readSecrets, reachesSecrets)
	}
}

func TestOnlyAPoolWithoutAnAutoscalerHasReplicas(t *testing.T) {
	replicas := func(args ...string) *int32 {
		return decode[appsv1.Deployment](t, render(t, args...), "Deployment/"+name+"-worker").Spec.Replicas
	}
	require.Nil(t, replicas())
	require.Nil(t, replicas(example("keda.yaml")))
	require.Equal(t, new(int32(5)), replicas("--set=autoscaling.mode=none,worker.replicas=5"))
}

func TestWorkersAreToldTheCPUThatTheyAreMeantToUse(t *testing.T) {
	for request, want := range map[string]string{"500m": "350m", "2": "1400m", "0.5": "350m", `"1.5"`: "1050m"} {
		chart := render(t, values(t, "worker: {resources: {requests: {cpu: "+request+"}}}"))
		require.Contains(t, decode[corev1.ConfigMap](t, chart, "ConfigMap/"+name+"-worker").Data["config.yaml"], "cpu-target: "+want+"\n")
	}
}

func TestGoIsGivenFourFifthsOfTheMemoryLimit(t *testing.T) {
	for worker, want := range map[string][]string{
		"{}": {"1717986918"},
		"{resources: {limits: {memory: 1.25Gi}}}":          {"1073741824"},
		"{resources: {limits: {memory: 500M}}}":            {"400000000"},
		"{resources: {limits: {memory: 1000000000}}}":      {"800000000"},
		"{resources: {limits: null}}":                      nil,
		"{extraEnv: [{name: GOMEMLIMIT, value: 1000MiB}]}": {"1000MiB"},
	} {
		deployment := decode[appsv1.Deployment](t, render(t, values(t, "worker: "+worker)), "Deployment/"+name+"-worker")
		var limits []string
		for _, variable := range deployment.Spec.Template.Spec.Containers[0].Env {
			if variable.Name == "GOMEMLIMIT" {
				limits = append(limits, variable.Value)
			}
		}
		require.Equal(t, want, limits, worker)
	}
}

func TestPolicyTextsArriveUnchanged(t *testing.T) {
	const text = "# {{ .Release.Name }} \"é\" <&>\r\n---\n\tkind: |\n\n"
	chart := render(t, values(t, `policies: {files: {a.yaml: "# {{ .Release.Name }} \"é\" <&>\r\n---\n\tkind: |\n\n"}}`))
	require.Equal(t, text, decode[corev1.ConfigMap](t, chart, "ConfigMap/"+name+"-policies").Data["a.yaml"])
}

func TestOnlyThePoolMayReachRedisAndNoPeersMeansNobody(t *testing.T) {
	chart := render(t, values(t, `networkPolicy: {enabled: true, apiFrom: [], metricsFrom: []}`))
	selects := func(selector map[string]string, component string) bool {
		return labels.SelectorFromSet(selector).
			Matches(labels.Set(decode[appsv1.Deployment](t, chart, "Deployment/"+name+"-"+component).Spec.Template.Labels))
	}
	for component, admitted := range map[string][]string{
		"redis": {"coordinator", "worker"}, "coordinator": {"coordinator"}, "worker": nil,
	} {
		policy := decode[networkingv1.NetworkPolicy](t, chart, "NetworkPolicy/"+name+"-"+component).Spec
		require.True(t, selects(policy.PodSelector.MatchLabels, component))
		var peers []string
		for _, rule := range policy.Ingress {
			require.Len(t, rule.From, 1)
			require.NotEmpty(t, rule.From[0].PodSelector.MatchLabels)
			peers = append(peers, slices.DeleteFunc([]string{"coordinator", "redis", "worker"}, func(peer string) bool {
				return !selects(rule.From[0].PodSelector.MatchLabels, peer)
			})...)
		}
		require.Equal(t, admitted, peers, component)
	}
}
