package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

func plainPod(key, labels string) string {
	return objectYAML("v1", "Pod", key, labels, "spec: {containers: [{name: c, image: i}]}")
}

// withFreshPool audits with a new pool on an empty ledger, and ends it after check.
func (e *environment) withFreshPool(size int, policies string, check func(leader *member)) {
	e.t.Helper()
	leader, workers := e.pool(size, policies)
	leader.await(func(status api.Status) error {
		if !status.Complete || len(status.Workers) != size {
			return fmt.Errorf("the workers are %+v, and the problems %v", status.Workers, status.Problems)
		}
		return nil
	})
	check(leader)
	terminate(append([]*member{leader}, workers...)...)
	require.NoError(e.t, e.redis.Do(e.t.Context(), "FLUSHALL").Err())
}

func TestAnyNumberOfWorkersFindsTheSameHoweverPodsAreSpread(t *testing.T) {
	env := newEnvironment(t)
	env.build = plainBuild
	const pods, constraints = 120, 30
	// Each constraint finds every thirtieth Pod.
	policies := []string{template("Numbered", `violation[{"msg": "its number is up"}] { input.review.object.metadata.labels.turn }`)}
	for i := range constraints {
		policies = append(policies,
			constraint("Numbered", fmt.Sprint("n", i), fmt.Sprintf("%s, labelSelector: {matchLabels: {turn: t%d}}", onPods, i)))
	}
	for _, namespaces := range []int{20, 1} {
		var objects, want []string
		for i := range pods {
			namespaceName := fmt.Sprint("team-", i%namespaces)
			key := fmt.Sprintf("%s/pod-%d", namespaceName, i)
			if i < namespaces {
				env.apply(namespace(namespaceName, good))
			}
			objects = append(objects, plainPod(key, fmt.Sprint("turn: t", i%constraints)))
			want = append(want, fmt.Sprintf("n%d %s", i%constraints, key))
		}
		env.apply(objects...)
		for _, size := range []int{1, 2, 4} {
			env.withFreshPool(size, env.policies(policies...), func(leader *member) {
				leader.awaitWorkers([]string{"w1", "w2", "w3", "w4"}[:size]...)
				require.Equal(t, pods, kindIn(leader.expect(want...), "Pod").Objects, "each Pod is read once")
			})
		}
		env.delete(objects...)
	}
}

func TestManyFindingsAreCountedExactlyAndHoldNoCopyOfTheirObjects(t *testing.T) {
	env := newEnvironment(t)
	env.build = plainBuild
	const objects, constraints, objectBytes, findingBytes = 40, 250, 100 << 10, 1 << 10
	big := env.parse(configMap("default/big", bad))[0]
	big.Object["data"] = map[string]any{"filler": strings.Repeat("x", objectBytes)}
	env.createMany(big, objects)
	policies := []string{template("Marked", markedRego)}
	var want []string
	for c := range constraints {
		policies = append(policies, constraint("Marked", fmt.Sprint("rule-", c), onConfigMaps))
		for o := range objects {
			want = append(want, fmt.Sprintf("rule-%d default/big-%d", c, o))
		}
	}
	empty, err := env.redis.UsedMemory(t.Context())
	require.NoError(t, err)

	leader, _ := env.pool(1, env.policies(policies...))
	for _, c := range leader.expect(want...).Constraints {
		require.Equal(t, objects, c.Violations, c.Name)
	}
	// Redis takes a moment to shrink the buffers of its clients.
	testbed.Eventually(t, func() error {
		used, err := env.redis.UsedMemory(t.Context())
		if each := (used - empty) / int64(len(want)); err == nil && each > findingBytes {
			err = fmt.Errorf("a finding takes %d bytes of Redis", each)
		}
		return err
	})
	env.delete(configMap("default/big-0", bad))
	leader.expect(slices.DeleteFunc(want, func(line string) bool { return strings.HasSuffix(line, "/big-0") })...)
}

func TestRequestsFollowTheMatchedKindAndNotTheWorkersOrCRDs(t *testing.T) {
	env := newEnvironment(t)
	env.build = plainBuild
	const crds, namespaces = 20, 40
	var objects, want []string
	for i := range crds {
		objects = append(objects, crd(fmt.Sprintf("g%d.example.com", i), "v1", "Thing", "things", "Namespaced"))
	}
	for i := range namespaces {
		namespaceName := fmt.Sprint("team-", i)
		objects = append(objects, namespace(namespaceName, good), plainPod(namespaceName+"/pod", bad))
		want = append(want, "marked "+namespaceName+"/pod")
	}
	env.apply(objects...)

	var earlier int
	for _, size := range []int{1, 4} {
		env.withFreshPool(size, env.policies(marked(onPods)), func(leader *member) {
			leader.expect(want...)
			lists := len(env.requests("list", "pods"))
			// The leader counts the kind. If a worker joins late, the kind may turn heavy and its reader may move.
			require.LessOrEqual(t, lists-earlier, size, "%d workers", size)
			earlier = lists
		})
	}
	for _, request := range slices.Concat(env.requests("get", ""), env.requests("list", ""), env.requests("watch", "")) {
		require.NotContains(t, request.URI, "example.com", "neither discovery nor a list asks about an unmatched CRD")
	}
}

// Only lower bounds on time are checked, which a slow machine cannot break.
func TestRetryAfterAndTheRequestBudgetAreObeyed(t *testing.T) {
	env := newEnvironment(t)
	env.build = plainBuild
	env.apply(plainPod("default/pod", bad))
	var mu sync.Mutex
	var lists []time.Time
	throttled := env.kube.Proxy(t, env.user, func(w http.ResponseWriter, r *http.Request, kube http.Handler) {
		mu.Lock()
		defer mu.Unlock()
		if r.URL.Query().Has("limit") && r.URL.Path == "/api/v1/pods" {
			if lists = append(lists, time.Now()); len(lists) == 1 {
				w.Header().Set("Retry-After", "2")
				w.WriteHeader(http.StatusTooManyRequests)
				return
			}
		}
		kube.ServeHTTP(w, r)
	})
	require.Equal(t, []string{"marked default/pod"},
		summarize(auditOnce(t, plainBuild, "--kubeconfig="+throttled, env.policies(marked(onPods)))))
	mu.Lock()
	defer mu.Unlock()
	require.Len(t, lists, 2)
	require.GreaterOrEqual(t, lists[1].Sub(lists[0]), 2*time.Second)

	const perSecond = 2
	began := time.Now()
	fiveKinds := `kinds: [{apiGroups: [""], kinds: [Pod, Service, ConfigMap, ServiceAccount, Namespace]}]`
	auditOnce(t, plainBuild, env.kubeconfig(), env.policies(marked(fiveKinds)),
		fmt.Sprint("--kube-api-qps=", perSecond), "--kube-api-burst=1")
	require.GreaterOrEqual(t, time.Since(began), 4*time.Second/perSecond)
}
