package charts

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

// costlyPolicy finds ConfigMaps with the label bad. Each evaluation burns CPU in a way that neither the verdict
// cache nor OPA's rule index can avoid.
const costlyPolicy = `
policies:
  files:
    costly.yaml: |
      apiVersion: templates.gatekeeper.sh/v1
      kind: ConstraintTemplate
      metadata: {name: costly}
      spec:
        crd: {spec: {names: {kind: Costly}}}
        targets:
          - target: admission.k8s.gatekeeper.sh
            rego: |
              package costly
              violation[{"msg": "it is marked"}] {
                count({crypto.sha256(sprintf("%s %d", [input.review.object.data.round, i])) | i := numbers.range(1, 3000)[_]}) > 0
                object.get(input.review.object.metadata, ["labels", "bad"], "") != ""
              }
      ---
      apiVersion: constraints.gatekeeper.sh/v1beta1
      kind: Costly
      metadata: {name: costly}
      spec: {match: {namespaces: ["team-*"], kinds: [{apiGroups: [""], kinds: [ConfigMap]}]}}
`

const teams = 24

func team(i int) string { return fmt.Sprintf("team-%d", i%teams) }

// addMarked returns the finding that the new ConfigMap causes.
func (c *cluster) addMarked(home, name string) string {
	c.t.Helper()
	c.apply(fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, metadata: {namespace: %s, name: %s, labels: {bad: x}}, data: {round: %[1]s}}`,
		home, name))
	return fmt.Sprintf("costly %s/%s", home, name)
}

func (c *cluster) addTeams() (findings []string) {
	c.t.Helper()
	for i := range teams {
		c.apply(fmt.Sprintf(`{apiVersion: v1, kind: Namespace, metadata: {name: %s}}`, team(i)))
		findings = append(findings, c.addMarked(team(i), "busy"))
	}
	return findings
}

// repeat calls do at a steady rate, until stop is called or the test ends.
func repeat(t *testing.T, interval time.Duration, do func(round int)) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		for round, next := 0, time.Now(); loop.Sleep(ctx, time.Until(next)); round, next = round+1, next.Add(interval) {
			do(round)
		}
	}()
	stop = func() {
		cancel()
		<-done
	}
	t.Cleanup(stop)
	return stop
}

// record polls a value. The returned function stops that, and returns the values in order, without consecutive repeats.
func record[Value comparable](t *testing.T, read func() Value) func() []Value {
	var seen []Value
	stop := repeat(t, pollInterval, func(int) { seen = append(seen, read()) })
	return func() []Value {
		stop()
		return slices.Compact(append(seen, read()))
	}
}

// replicas is how many workers the Deployment asks for, or 0 if that cannot be read.
func (c *cluster) replicas() int32 {
	scale, _ := c.client.AppsV1().Deployments(namespace).GetScale(c.t.Context(), name+"-worker", metav1.GetOptions{})
	return scale.Spec.Replicas
}

func (c *cluster) autoscaler() *autoscalingv2.HorizontalPodAutoscaler {
	c.t.Helper()
	hpa, err := c.client.AutoscalingV2().HorizontalPodAutoscalers(namespace).Get(c.t.Context(), name+"-worker", metav1.GetOptions{})
	require.NoError(c.t, err)
	return hpa
}

// awaitSettled waits until the HPA has had a valid metric, and the same fitting number of replicas, for stableFor.
func (c *cluster) awaitSettled(stableFor time.Duration, fits func(replicas int32) bool) {
	c.t.Helper()
	replicas := int32(0)
	since := time.Now()
	c.eventually(func() error {
		status := c.autoscaler().Status
		if !fits(status.DesiredReplicas) || status.DesiredReplicas != replicas ||
			reasonOf(status, autoscalingv2.ScalingActive) != "ValidMetricFound" {
			replicas = status.DesiredReplicas
			since = time.Now()
		}
		if time.Since(since) < stableFor {
			return fmt.Errorf("the HPA has not settled: %v", status.String())
		}
		return nil
	})
	c.awaitRollouts()
}

func reasonOf(status autoscalingv2.HorizontalPodAutoscalerStatus, kind autoscalingv2.HorizontalPodAutoscalerConditionType) string {
	for _, condition := range status.Conditions {
		if condition.Type == kind {
			return condition.Reason
		}
	}
	return ""
}

func TestTheHPAFollowsTheWorkersWanted(t *testing.T) {
	const most = 10
	c := newCluster(t)
	monitor := c.startPrometheus()
	want := c.addTeams()
	c.startAdapter(monitor)
	// Small CPU requests and short windows let the example scale within the time of a test.
	c.install(example("external-metric.yaml"), values(t, costlyPolicy), values(t, fmt.Sprintf(`
worker: {resources: {requests: {cpu: 100m}}}
autoscaling:
  minReplicas: 1
  maxReplicas: %d
  behavior:
    scaleUp: {stabilizationWindowSeconds: 4}
    scaleDown: {stabilizationWindowSeconds: 15, policies: [{type: Percent, value: 100, periodSeconds: 2}]}`, most)))
	c.awaitFindings(want...)
	pool := c.api()
	states := []string{strings.Join(slices.Sorted(slices.Values(want)), ", ")}
	served := record(t, func() string {
		found, err := pool.findings()
		if err != nil {
			return err.Error()
		}
		return strings.Join(found, ", ")
	})
	addFinding := func(name string) {
		want = append(want, c.addMarked(team(0), name))
		states = append(states, strings.Join(slices.Sorted(slices.Values(want)), ", "))
		c.awaitFindings(want...)
	}

	sizes := record(t, c.replicas)
	began := time.Now()
	stopLoad := repeat(t, 80*time.Millisecond, func(round int) {
		// A failed patch only lowers the load.
		_, _ = c.client.CoreV1().ConfigMaps(team(round)).Patch(t.Context(), "busy", types.MergePatchType,
			fmt.Appendf(nil, `{"data": {"round": "%d"}}`, round), metav1.PatchOptions{})
	})
	c.awaitSettled(25*time.Second, func(replicas int32) bool { return replicas > 1 && replicas < most })
	t.Logf("under load the workers were %v, in %s", sizes(), time.Since(began).Round(time.Second))
	addFinding("after-scaling-up")
	require.Greater(t, len(c.awaitData(monitor, `count by (worker) (shardkeeper_shard_owner_info)`)),
		1, "the new workers must have taken shards")
	c.awaitData(monitor, c.kedaQuery()+" > 1")

	stopLoad()
	sizes = record(t, c.replicas)
	began = time.Now()
	c.awaitSettled(10*time.Second, func(replicas int32) bool { return replicas == 1 })
	t.Logf("after it they were %v, in %s", sizes(), time.Since(began).Round(time.Second))
	addFinding("after-scaling-down")
	require.Equal(t, states, served())
}

func (c *cluster) kedaQuery() string {
	type scaledObject struct {
		Spec struct {
			Triggers []struct {
				Metadata map[string]string `json:"metadata"`
			} `json:"triggers"`
		} `json:"spec"`
	}
	return decode[scaledObject](c.t, render(c.t, example("keda.yaml")), "ScaledObject/"+name+"-worker").Spec.Triggers[0].Metadata["query"]
}
