package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

// verbose gives each ConfigMap named cm-N a finding of 100 KB.
func verbose() string {
	return rule("Verbose", `violation[{"msg": concat("", [line | numbers.range(1, 100)[_]])}] { startswith(input.review.name, "cm-") }
		line := "`+strings.Repeat("x", 1000)+`"`, onConfigMaps)
}

func (e *environment) setMaxMemory(bytes int) {
	e.t.Helper()
	require.NoError(e.t, e.redis.Do(e.t.Context(), "CONFIG", "SET", "maxmemory", bytes).Err())
}

// awaitAnyGap waits for a gap that contains the text, whatever the findings are.
func (m *member) awaitAnyGap(text string) {
	m.t.Helper()
	m.await(func(status api.Status) error {
		if !hasProblem(status, finding.SeverityGap, text) {
			return fmt.Errorf("no gap says %q: %v", text, status.Problems)
		}
		return nil
	})
}

// awaitTotal waits until the pool is complete and has this many findings.
func (m *member) awaitTotal(want int) {
	m.t.Helper()
	m.await(func(status api.Status) error {
		if !status.Complete || *status.Violations != want {
			return fmt.Errorf("the total is not %d: %+v, %v", want, status.Totals, status.Problems)
		}
		return nil
	})
}

func TestOneConstraintCannotFillRedis(t *testing.T) {
	env := newEnvironment(t)
	env.build = plainBuild
	const objects, maxMemory = 300, 24 << 20
	env.setMaxMemory(maxMemory)
	env.createMany(env.parse(configMap("default/cm", good))[0], objects)
	env.apply(configMap("default/first", bad))
	leader, _ := env.pool(2, env.policies(marked(onConfigMaps), verbose()))
	leader.awaitAnyGap("do not fit in the ledger")

	env.apply(configMap("default/second", bad))
	want := []string{"marked default/first", "marked default/second"}
	testbed.Eventually(t, func() error {
		found, _, err := leader.findings(api.Filter{Constraints: []string{"marked"}})
		if err != nil {
			return err
		}
		return sameLines(want, summarize(found))
	})
	leader.await(func(status api.Status) error {
		gaps := slices.DeleteFunc(status.Problems, func(p finding.Problem) bool { return !p.IsGap() })
		if len(gaps) != 1 || gaps[0].Subject.String() != "Verbose/verbose" || status.Constraints[0].Stale || !status.Constraints[1].Stale {
			return fmt.Errorf("the gap is not that of one constraint: %v, %+v", gaps, status.Constraints)
		}
		return nil
	})
	used, err := env.redis.UsedMemory(t.Context())
	require.NoError(t, err)
	require.Less(t, used, int64(maxMemory*9/10))

	env.setMaxMemory(8 * maxMemory)
	leader.awaitTotal(objects + len(want))

	// Now Redis refuses every write that needs memory, and a worker has findings that it cannot store.
	env.setMaxMemory(maxMemory)
	env.apply(configMap("default/third", bad))
	leader.awaitAnyGap("do not fit in the ledger")
	env.policies(marked(onConfigMaps))
	leader.expect(append(want, "marked default/third")...)
}

func TestDeletingTheObjectsThatFillRedisBringsThePoolBack(t *testing.T) {
	env := newEnvironment(t)
	env.build = plainBuild
	env.setMaxMemory(16 << 20)
	env.apply(configMap("default/first", bad))
	pushed := env.opa("")
	leader, _ := env.pool(1, env.policies(marked(onConfigMaps)), "--replicate=v1/configmaps", pushed.flag())
	leader.expect("marked default/first")

	big := make([]string, 40)
	for i := range big {
		big[i] = configMapWith(fmt.Sprint("default/big-", i), good, "text", strings.Repeat("x", 500<<10))
	}
	env.apply(big...)
	leader.awaitAnyGap("do not fit in the ledger")
	env.apply(configMapWith("default/second", bad, "text", strings.Repeat("x", 900<<10)))
	env.delete(big...)
	leader.expect("marked default/first", "marked default/second")
	pushed.expectQuery("object.keys(data.kubernetes.configmaps.default)", "[first second]")
}

func TestALostKeyLeadsToARebuild(t *testing.T) {
	env := newEnvironment(t)
	env.apply(configMap("default/cm", bad))
	leader, _ := env.pool(1, env.policies(marked(onConfigMaps)))
	leader.expect("marked default/cm")
	for _, key := range []string{"findings:ConfigMap", "counts"} {
		require.Equal(t, int64(1), env.redis.Do(t.Context(), "DEL", "shardkeeper:{default}:"+key).Val(), key)
		leader.expect("marked default/cm")
	}
	awaitLog(t, leader.Process, "the ledger was damaged")
}
