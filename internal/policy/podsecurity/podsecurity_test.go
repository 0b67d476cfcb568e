package podsecurity

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/pod-security-admission/admission"
	"k8s.io/pod-security-admission/api"
	"k8s.io/pod-security-admission/policy"
	"sigs.k8s.io/randfill"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy/engine"
)

func TestTheKindsWithPodsAreTheLibrarys(t *testing.T) {
	var ours, theirs []string
	for kind := range object.BuiltinScopes() {
		if HasPod(kind) {
			ours = append(ours, object.GuessResource(object.Kind{Group: kind.Group, Kind: kind.Kind}).Name())
			require.True(t, (&Standard{}).CoversGroup(kind.Group))
		}
	}
	for _, r := range (admission.DefaultPodSpecExtractor{}).PodSpecResources() {
		theirs = append(theirs, r.String())
	}
	require.ElementsMatch(t, theirs, ours)
}

// A new release of the library may read more fields. This test then fails, until Reads has them.
func TestEveryCheckGivesTheSameResultOnTheFieldsThatAreRead(t *testing.T) {
	kind := object.Kind{Version: "v1", Kind: "Pod"}
	reads := (&Standard{}).Reads(kind)
	for seed := range int64(300) {
		var pod corev1.PodTemplateSpec
		randfill.NewWithSeed(seed).NilChance(float64(1+seed%4)/5).NumElements(1, 2).Funcs(
			func(*resource.Quantity, randfill.Continue) {}, func(*intstr.IntOrString, randfill.Continue) {},
			func(meta *metav1.ObjectMeta, c randfill.Continue) {
				meta.Annotations = map[string]string{corev1.DeprecatedAppArmorBetaContainerAnnotationKeyPrefix + "c": c.String(5)}
			},
			func(os *corev1.PodOS, _ randfill.Continue) { os.Name = corev1.Windows },
		).Fill(&pod)
		encoded, err := json.Marshal(corev1.Pod{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}, ObjectMeta: pod.ObjectMeta,
			Spec: pod.Spec})
		require.NoError(t, err)
		o, err := object.Raw{Body: encoded}.Decode()
		require.NoError(t, err)
		input := &engine.Input{Object: o, Metadata: []engine.Metadata{engine.MetadataOf(o)}}
		whole, err := podOf(input, nil)
		require.NoError(t, err)
		pruned, err := podOf(input, &reads)
		require.NoError(t, err)
		passing, err := podOf(input, &engine.Reads{Results: reads.Passing})
		require.NoError(t, err)
		for _, check := range policy.DefaultChecks() {
			for _, versioned := range check.Versions {
				name, want := fmt.Sprint(seed, check.ID, versioned.MinimumVersion), versioned.CheckPod(&whole.ObjectMeta, &whole.Spec)
				require.Equal(t, want, versioned.CheckPod(&pruned.ObjectMeta, &pruned.Spec), name)
				require.Equal(t, want.Allowed, versioned.CheckPod(&passing.ObjectMeta, &passing.Spec).Allowed, name)
			}
		}
	}
}

func TestLatestIsTheClustersVersion(t *testing.T) {
	probe := &corev1.Probe{ProbeHandler: corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Host: "elsewhere"}}}
	pod := &corev1.PodTemplateSpec{Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "c", LivenessProbe: probe}}}}
	for version, want := range map[string]int{"v1.33": 0, "v1.34": 1, "": 1} {
		c, err := newChecks(version)
		require.NoError(t, err)
		require.Len(t, c.failures(api.LevelBaseline, api.LatestVersion(), pod), want, version)
	}
}

func TestASurveyPassesOverADeploymentsOldTemplatesButNotOverErrors(t *testing.T) {
	var survey Survey
	add := func(namespace, kind, owner string, result finding.Result) {
		result.Workload = finding.Workload{Kind: owner, Name: "web"}
		survey.Add(finding.Finding{
			Constraint: finding.Constraint{Kind: Kind, Name: Restricted}, Object: finding.Object{Kind: kind, Namespace: namespace},
			Result: result,
		})
	}
	privileged := finding.Result{Details: json.RawMessage(`{"blocks":"baseline","check":"privileged"}`)}
	survey.AddNamespace(object.Raw{Key: object.Key{Name: "a"}})
	add("a", "ReplicaSet", "Deployment", privileged)
	add("a", "Pod", "Deployment", finding.Result{Details: json.RawMessage(`{"check":"failsOnlyAtTheVersionOfAWarning"}`)})
	add("b", "ReplicaSet", "Rollout", privileged)
	add("c", "Pod", "Job", finding.Result{Error: true})
	require.Equal(t, "[{a  restricted  [] 0} {b  privileged baseline [Rollout/web] 1} {c  privileged baseline [Job/web] 1}]",
		fmt.Sprint(survey.Namespaces(10)))
}
