package e2e

import (
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/audit/preview"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

func TestOnlyAWiderFieldMaskListsAPartitionedKindAgain(t *testing.T) {
	env := newEnvironment(t)
	const pods = 200
	env.createMany(env.parse(plainPod("default/web", bad))[0], pods)
	var want, twice []string
	for i := range pods {
		want = append(want, fmt.Sprint("marked default/web-", i))
		twice = append(twice, want[i], fmt.Sprint("again default/web-", i))
	}
	leader, workers := env.pool(3, env.policies(marked(onPods)))
	leader.expect(want...)
	reader := kindIn(leader.awaitWorkers("w1", "w2", "w3"), "Pod").Reader
	lists := func() int { return len(env.requests("list", "pods")) }
	before := lists()

	// One workload in one namespace is shared, and an evaluator's successor reads from the ledger.
	leaving := slices.IndexFunc(workers, func(w *member) bool { return w.Name != reader })
	terminate(workers[leaving])
	workers = slices.Delete(workers, leaving, leaving+1)
	require.Equal(t, reader, kindIn(leader.awaitWorkers(workers[0].Name, workers[1].Name), "Pod").Reader)
	again := constraint("Marked", "again", onPods)
	result, _ := leader.preview(env.proposal(again))
	require.True(t, result.Complete, result.Problems)
	require.Equal(t, preview.Counts{Added: pods, AddedDeny: pods}, result.Totals)
	require.Len(t, result.Shares, 2)
	env.policies(marked(onPods), again)
	leader.expect(twice...)
	require.Equal(t, before, lists(), "after a handover, a preview and an edit")

	imaged := rule("Imaged", `violation[{"msg": "image"}] { input.review.object.spec.containers[_].image == "i" }`, onPods+", name: web-7")
	result, _ = leader.preview(env.proposal(imaged))
	require.Equal(t, []string{"imaged default/web-7"}, summarize(result.Added), "the partitions lack the image")
	env.policies(marked(onPods), imaged)
	leader.expect(append(want, "imaged default/web-7")...)
	require.Greater(t, lists(), before)
}

func TestSecretsArePartitionedOnlyIfTheyAreAllowedInRedis(t *testing.T) {
	env := newEnvironment(t)
	env.createMany(env.parse(objectYAML("v1", "Secret", "default/token", good, "stringData: {key: value}"))[0], 20)
	policies := env.policies(rule("Empty", `violation[{"msg": "empty"}] { input.review.object.data.key == "" }`,
		`kinds: [{apiGroups: [""], kinds: [Secret]}]`))
	awaitCopies := func(leader *member, copied bool) {
		leader.await(func(status api.Status) error {
			if !status.Complete || len(status.Workers) != 2 || (kindIn(status, "Secret").Partitions > 0) != copied {
				return fmt.Errorf("the kinds are %+v, and the problems %v", status.Kinds, status.Problems)
			}
			return nil
		})
		testbed.Eventually(t, func() error {
			keys, err := env.redis.Do(t.Context(), "KEYS", "*").StringSlice()
			if err == nil && slices.ContainsFunc(keys, func(key string) bool { return strings.Contains(key, "Secret") }) != copied {
				err = fmt.Errorf("Redis has %v", keys)
			}
			return err
		})
	}
	leader, _ := env.pool(2, policies, "--allow-secrets-in-redis")
	awaitCopies(leader, true)
	terminate(leader)
	leader = env.coordinator("c2", policies)
	awaitCopies(leader, false)
	leader.awaitNote("one worker audits them all")
}

func TestAKindWhosePartitionsWouldFillRedisIsEvaluatedWhereItIsRead(t *testing.T) {
	env := newEnvironment(t)
	env.build = plainBuild
	const objects, maxMemory = 80, 24 << 20
	for i := range objects {
		var noise strings.Builder
		for noise.Len() < 400<<10 {
			noise.WriteString(rand.Text())
		}
		big := env.parse(configMap(fmt.Sprint("default/big-", i), good))[0]
		big.Object["data"] = map[string]any{"noise": noise.String()}
		require.NoError(t, env.kube.Apply(t.Context(), big))
	}
	require.NoError(t, env.redis.Do(t.Context(), "CONFIG", "SET", "maxmemory", maxMemory).Err())
	const noisy = `violation[{"msg": "noisy"}] { input.review.object.data.noise != ""; input.review.name == "big-7" }`
	leader, _ := env.pool(2, env.policies(rule("Noisy", noisy, onConfigMaps)))
	leader.awaitNote("partitions would fill Redis")
	require.Zero(t, kindIn(leader.expect("noisy default/big-7"), "ConfigMap").Partitions)
}
