package charts

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shardkeeper/shardkeeper/test/testbed"
)

//nolint:gochecknoglobals // Flags must exist before the test binary parses them.
var reference = flag.Bool("reference", false, "measure the resync on the reference cluster, with the chart's own CPU request")

// workload loads objects into the cluster, and returns Helm's arguments for auditing them.
func (c *cluster) workload() []string {
	var objects []json.RawMessage
	if !*reference {
		c.addTeams()
		for i := range 10 * teams {
			objects = append(objects,
				fmt.Appendf(nil,
					`{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": %q, "name": "%d"}, "data": {"round": "%[2]d"}}`,
					team(i), i))
		}
		require.NoError(c.t, c.kube.Load(c.t.Context(), objects))
		return []string{values(c.t, costlyPolicy), "--set=worker.resources.requests.cpu=25m"}
	}
	lines, err := exec.Command("python3", testbed.SharedPath(c.t, "refcluster", "generate.py"), "--apps", "1000").Output()
	require.NoError(c.t, err)
	// The controllers would act on these kinds, and be too busy for the chart's objects.
	controlled := []string{"Deployment", "ReplicaSet", "HorizontalPodAutoscaler", "PodDisruptionBudget"}
	for line := range bytes.Lines(lines) {
		var object metav1.TypeMeta
		require.NoError(c.t, json.Unmarshal(line, &object))
		if !slices.Contains(controlled, object.Kind) {
			objects = append(objects, line)
		}
	}
	require.NoError(c.t, c.kube.Load(c.t.Context(), objects))
	paths, err := filepath.Glob(testbed.SharedPath(c.t, "gatekeeper-library", "*", "*", "template.yaml"))
	require.NoError(c.t, err)
	args := []string{"--set=settings.exclude-kinds={secrets}"}
	for i, path := range append(paths, testbed.SharedPath(c.t, "refcluster", "constraints.yaml")) {
		args = append(args, fmt.Sprintf(`--set-file=policies.files.%d\.yaml=%s`, i, path))
	}
	return args
}

func (c *cluster) workersCPU() (sum time.Duration) {
	for _, worker := range c.kubelet.running(ofComponent("worker")) {
		used, err := worker.Usage()
		require.NoError(c.t, err)
		sum += used.CPU
	}
	return sum
}

// awaitStableHPA waits until the HPA has seen every worker, and wants no more.
func (c *cluster) awaitStableHPA() {
	c.t.Helper()
	c.awaitComplete()
	c.awaitSettled(5*time.Second, func(int32) bool {
		hpa := c.autoscaler()
		metrics := hpa.Status.CurrentMetrics
		return len(metrics) == 1 && metrics[0].Resource != nil &&
			*metrics[0].Resource.Current.AverageUtilization < *hpa.Spec.Metrics[0].Resource.Target.AverageUtilization
	})
}

func TestTheDefaultHPAAbsorbsTheResyncAfterAScaleUp(t *testing.T) {
	// With this period at zero, the HPA also counts a new Pod's start-up CPU, which is the harder case.
	c := newCluster(t, "--horizontal-pod-autoscaler-cpu-initialization-period=0")
	c.startMetricsServer(2 * time.Second)
	c.install(c.workload()...)
	c.awaitStableHPA()
	require.EqualValues(t, 2, c.replicas(), "the first audit must be absorbed too")

	heldBack := c.watchStabilisation()
	cpu := c.workersCPU()
	c.scaleUp(3)
	newest := c.kubelet.running(ofComponent("worker"))[2]
	t.Logf("the audit was complete %s after a third worker started, for %.1f CPU-seconds",
		time.Since(newest.started).Round(time.Second), (c.workersCPU() - cpu).Seconds())
	c.awaitStableHPA()
	require.EqualValues(t, 3, c.replicas())
	held := heldBack()
	t.Logf("the HPA held a further scale-up back for %s", held.Round(time.Second))
	if *reference {
		return
	}
	require.Positive(t, held, "the HPA must have seen the resync")

	// Without the stabilization window the HPA does scale up, which shows that the window is what held it back.
	c.install("--reuse-values",
		"--set=autoscaling.minReplicas=4,autoscaling.maxReplicas=5,autoscaling.behavior.scaleUp.stabilizationWindowSeconds=0")
	c.eventually(func() error {
		if replicas := c.replicas(); replicas != 5 {
			return fmt.Errorf("without a window there are %d workers", replicas)
		}
		return nil
	})
}

// watchStabilisation returns a function that reports how long the HPA's stabilization window has held back a scale-up.
func (c *cluster) watchStabilisation() func() time.Duration {
	changes, err := c.client.AutoscalingV2().HorizontalPodAutoscalers(namespace).Watch(c.t.Context(), metav1.ListOptions{})
	require.NoError(c.t, err)
	total := make(chan time.Duration, 1)
	go func() {
		var held time.Duration
		holding := false
		last := time.Now()
		for change := range changes.ResultChan() {
			if holding {
				held += time.Since(last)
			}
			hpa, isHPA := change.Object.(*autoscalingv2.HorizontalPodAutoscaler)
			holding = isHPA && reasonOf(hpa.Status, autoscalingv2.AbleToScale) == "ScaleUpStabilized"
			last = time.Now()
		}
		total <- held
	}()
	return func() time.Duration {
		changes.Stop()
		return <-total
	}
}

// scaleUp raises minReplicas, and waits until the audit is complete and every worker has objects.
func (c *cluster) scaleUp(workers int) {
	c.t.Helper()
	c.install("--reuse-values", fmt.Sprintf("--set=autoscaling.minReplicas=%d", workers))
	c.eventually(func() error {
		status := c.awaitComplete()
		for _, worker := range status.Workers {
			if worker.Objects == 0 || len(status.Workers) < workers {
				return fmt.Errorf("the workers are %+v", status.Workers)
			}
		}
		return nil
	})
}
