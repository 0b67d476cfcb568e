package charts

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/shardkeeper/shardkeeper/internal/util/loop"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

// kubelet stands in for the scheduler, a kubelet and kube-proxy, in one namespace. It restarts nothing: a
// container that exits with an error fails the test, and so does one that exits by itself, unless it is a Job's.
type kubelet struct {
	t         *testing.T
	sandbox   *testbed.Sandbox
	core      corev1client.CoreV1Interface
	apiServer *rest.Config
	imageDir  string
	// routines holds the goroutines that the test's cleanup waits for.
	routines sync.WaitGroup

	mu         sync.Mutex
	containers map[types.UID]*container
	// proxies holds the address for each NAME.NAMESPACE.svc:PORT.
	proxies map[string]string
}

func startKubelet(t *testing.T, sandbox *testbed.Sandbox, client *kubernetes.Clientset, apiServer *rest.Config) *kubelet {
	binary, err := testbed.Binary(false)
	require.NoError(t, err)
	k := &kubelet{
		t: t, sandbox: sandbox, core: client.CoreV1(), apiServer: apiServer, imageDir: filepath.Dir(binary),
		containers: map[types.UID]*container{}, proxies: map[string]string{},
	}
	k.routines.Go(func() {
		var last string
		for ctx := t.Context(); loop.Sleep(ctx, pollInterval); {
			if err := k.sync(ctx); err != nil && ctx.Err() == nil && err.Error() != last {
				last = err.Error()
				t.Log("the kubelet will try again:", last)
			}
		}
	})
	t.Cleanup(func() {
		k.routines.Wait()
		for _, c := range k.containers {
			if t.Failed() {
				t.Logf("%s:\n%s", c.Name, c.Tail())
			}
		}
	})
	return k
}

func (k *kubelet) sync(ctx context.Context) error {
	pods, err := k.core.Pods(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, pod := range pods.Items {
		k.mu.Lock()
		c := k.containers[pod.UID]
		k.mu.Unlock()
		switch {
		case pod.DeletionTimestamp != nil:
			err = errors.Join(err, k.stop(ctx, &pod, c))
		case pod.Spec.NodeName == "":
			binding := &corev1.Binding{ObjectMeta: metav1.ObjectMeta{Name: pod.Name}, Target: corev1.ObjectReference{Name: "node"}}
			err = errors.Join(err, k.core.Pods(namespace).Bind(ctx, binding, metav1.CreateOptions{}))
		case c == nil:
			err = errors.Join(err, k.start(ctx, &pod))
		case pod.Spec.RestartPolicy != corev1.RestartPolicyAlways:
			err = errors.Join(err, k.markSucceeded(ctx, &pod, c))
		case c.Exited():
			if !c.terminating.Swap(true) {
				k.t.Errorf("%s has exited:\n%s", pod.Name, c.Tail())
			}
		case !c.ready.Load() && c.passesProbes():
			err = errors.Join(err, k.markReady(ctx, &pod, c))
		}
	}
	return err
}

func (k *kubelet) start(ctx context.Context, pod *corev1.Pod) error {
	c, err := k.create(ctx, pod)
	if err != nil {
		return fmt.Errorf("%s: %w", pod.Name, err)
	}
	c.started = time.Now()
	if c.Process, err = k.sandbox.Start(pod.Name, "env", c.commandLine(c.command...)...); err != nil {
		return err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.containers[pod.UID] = c
	return nil
}

func (k *kubelet) markReady(ctx context.Context, pod *corev1.Pod, c *container) error {
	pod.Status.Phase = corev1.PodRunning
	pod.Status.StartTime = &metav1.Time{Time: c.started}
	pod.Status.Conditions = append(pod.Status.Conditions,
		corev1.PodCondition{Type: corev1.PodReady, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Now()})
	c.ready.Store(true)
	_, err := k.core.Pods(namespace).UpdateStatus(ctx, pod, metav1.UpdateOptions{})
	c.ready.Store(err == nil)
	return err
}

func (k *kubelet) markSucceeded(ctx context.Context, pod *corev1.Pod, c *container) error {
	if !c.Exited() || pod.Status.Phase == corev1.PodSucceeded {
		return nil
	}
	if state := c.Wait(); !state.Success() {
		k.t.Errorf("%s: %v\n%s", pod.Name, state, c.Tail())
	}
	pod.Status.Phase = corev1.PodSucceeded
	_, err := k.core.Pods(namespace).UpdateStatus(ctx, pod, metav1.UpdateOptions{})
	return err
}

func (k *kubelet) stop(ctx context.Context, pod *corev1.Pod, c *container) error {
	if c != nil {
		// SIGTERM would kill a process that has not installed its signal handler yet.
		if !c.Exited() && !c.terminating.Load() && (c.spec.LivenessProbe == nil || !c.passes(c.spec.LivenessProbe)) {
			return nil
		}
		c.ready.Store(false)
		if !c.terminating.Swap(true) {
			c.Signal(syscall.SIGTERM)
		}
		if !c.Exited() {
			return nil
		}
		if state := c.Wait(); !state.Success() {
			k.t.Errorf("%s: %v\n%s", pod.Name, state, c.Tail())
		}
	}
	return k.core.Pods(namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{GracePeriodSeconds: new(int64)})
}

// running returns the containers of the Pods with these labels, the oldest first.
func (k *kubelet) running(selector map[string]string) (found []*container) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, c := range k.containers {
		if !c.Exited() && labels.SelectorFromSet(selector).Matches(labels.Set(c.labels)) {
			found = append(found, c)
		}
	}
	slices.SortFunc(found, func(a, b *container) int { return a.started.Compare(b.started) })
	return found
}

// logs returns all that any container has written.
func (k *kubelet) logs() string {
	k.mu.Lock()
	defer k.mu.Unlock()
	var all strings.Builder
	for _, c := range k.containers {
		all.WriteString(c.Log())
	}
	return all.String()
}
