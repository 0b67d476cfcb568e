package policy_test

import (
	"fmt"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/policy"
)

// doubled makes v40, which holds v0 2^40 times. A step has its own number and the last.
func doubled(step string) string {
	steps := []string{`v0 := input.review.object.metadata.name`}
	for i := range 40 {
		steps = append(steps, fmt.Sprintf(step, i+1, i))
	}
	return strings.Join(steps, "; ")
}

func TestALiteralThatDoublesWithEachLineIsRefused(t *testing.T) {
	set := compile(t, policies(rego(`violation[{"msg": "x"}] { `+doubled("v%d := [v%d, v%[2]d]")+`; json.marshal(v40) }`), "", ""))
	require.Contains(t, fmt.Sprint(set.Problems), "template:2: the value has more than the limit of 1048576 parts")
}

func TestAHugeValueIsAFailureAndNeverAPass(t *testing.T) {
	const megabyte = `s := sprintf("%1000000d", [1]); `
	for code, want := range map[string]string{
		`violation[{"msg": "x"}] { ` + megabyte + `concat("", [s | numbers.range(1, 100)[_]]) }`:                      "concat was given more than the limit of 16 MiB",
		`violation[{"msg": "x"}] { ` + megabyte + `concat(s, ["" | numbers.range(1, 100)[_]]) }`:                      "concat was given more than the limit of 16 MiB",
		`violation[{"msg": "x"}] { ` + megabyte + `json.marshal([s | numbers.range(1, 100)[_]]) }`:                    "json.marshal was given more than the limit of 16 MiB",
		`violation[{"msg": sprintf("%v", [[s | numbers.range(1, 100)[_]]])}] { ` + megabyte + `true }`:                "sprintf was given more than the limit of 16 MiB",
		`violation[{"msg": "x", "details": [s | numbers.range(1, 100)[_]]}] { ` + megabyte + `true }`:                 "larger than the limit of 4 MiB",
		`violation[{"msg": sprintf("%d%s", [numbers.range(1, 10)[_], s])}] { ` + megabyte + `true }`:                  "larger than the limit of 4 MiB",
		`violation[{"msg": "x"}] { count(numbers.range(1, 10000000000)) < 0 }`:                                        "it took too much memory",
		`violation[{"msg": "x"}] { ` + megabyte + `count(replace(s, " ", s)) < 0 }`:                                   "it took too much memory",
		`violation[{"msg": "x"}] { ` + megabyte + `count([concat("", [s, "a"]) | numbers.range(1, 100000)[_]]) < 0 }`: "it took too much memory",
		`violation[{"msg": "x"}] { ` + doubled(`v%d := concat("", [v%d, v%[2]d])`) + ` }`:                             "concat was given more than the limit of 16 MiB",
		`violation[{"msg": "x"}] { ` + doubled(`v%d := array.concat([v%d], [v%[2]d])`) + `; json.marshal(v40) }`:      "json.marshal was given more than the limit of 16 MiB",
	} {
		found := messages(judge(t, constraint(t, policies(rego(code), "", ""), func(o *policy.Options) { o.Timeout = time.Hour }), pod))
		require.Len(t, found, 1, code)
		require.Regexp(t, "^error: .*"+want, found[0], code)
	}
}

func TestAConstraintThatKeepsTimingOutGetsLessTime(t *testing.T) {
	const endless = `violation[{"msg": "x"}] { r := numbers.range(1, 1000); r[_] + r[_] + r[_] + r[_] < 0 }`
	c := constraint(t, policies(rego(endless), "", ""), func(o *policy.Options) { o.Timeout = 100 * time.Millisecond })
	var all []string
	for range 20 {
		all = append(all, messages(judge(t, c, pod))...)
	}
	require.Len(t, all, 20)
	require.Contains(t, all[0], "it passed the time limit of 100ms")
	require.Contains(t, all, "error: the evaluation timed out: it was given only 1ms, because the constraint keeps passing its limits")
}

func TestAnEvaluationIsNotChargedWithTheMemoryOfOthers(t *testing.T) {
	options := policy.DefaultOptions()
	options.Timeout, options.NoShortcuts = time.Hour, true
	var compiler policy.Compiler
	load := func(code string) *policy.Constraint {
		set, err := compiler.Fork().Compile(t.Context(), parse(t, policies(rego(code), "", "")), options)
		require.NoError(t, err)
		return set.Constraints[0]
	}
	slow := load(`violation[{"msg": "found"}] { r := numbers.range(1, 300); count({1 | r[_] + r[_] < 0}) == 0 }`)
	greedy := load(`violation[{"msg": "x"}] { s := sprintf("%1000000d", [1])
		count([concat("", [s, "a"]) | numbers.range(1, 10000)[_]]) < 0 }`)

	done, review := make(chan []policy.Verdict), policy.NewReview(parseOne(t, pod))
	go func() {
		verdicts := []policy.Verdict{greedy.Evaluate(t.Context(), review), greedy.Evaluate(t.Context(), review)}
		// Memory that no evaluation holds.
		other := make([]byte, 200<<20)
		runtime.GC()
		time.Sleep(100 * time.Millisecond)
		runtime.KeepAlive(other)
		done <- verdicts
	}()
	for {
		verdict := judge(t, slow, pod)
		require.Equal(t, []string{"found"}, messages(verdict))
		require.False(t, verdict.OverBudget)
		select {
		case verdicts := <-done:
			for _, verdict := range verdicts {
				require.Equal(t, []string{"error: the evaluation was stopped: it took too much memory"}, messages(verdict))
				require.True(t, verdict.OverBudget)
			}
			return
		default:
		}
	}
}

func TestGreedyEvaluationsThatRunTogetherAreAllStopped(t *testing.T) {
	// One that was let run would hold 1 GB, and then pass.
	const greedy = `violation[{"msg": "x"}] { s := sprintf("%20000d", [1])
		count([concat("", [s, input.review.name]) | numbers.range(1, 50000)[_]]) < 0 }`
	c := constraint(t, policies(rego(greedy), "", ""), func(o *policy.Options) { o.Timeout, o.NoShortcuts = time.Hour, true })
	verdicts := make([]policy.Verdict, 8)
	var running sync.WaitGroup
	for i := range verdicts {
		review := policy.NewReview(parseOne(t, pod))
		running.Go(func() { verdicts[i] = c.Evaluate(t.Context(), review) })
	}
	running.Wait()
	for _, verdict := range verdicts {
		require.Equal(t, []string{"error: the evaluation was stopped: it took too much memory"}, messages(verdict))
	}
}

func TestOnlyALimitMakesAnErrorOverBudget(t *testing.T) {
	list := "[" + strings.Repeat("1, ", 40) + "1]"
	for code, want := range map[string]bool{
		rego(`violation[{"msg": sprintf("%1000000d", [numbers.range(1, 10)[_]])}] { true }`):                                 true,
		rego(`violation[{"msg": "x"}] { s := sprintf("%1000000d", [1]); concat("", [s | numbers.range(1, 100)[_]]) }`):       true,
		cel(fmt.Sprintf(`validations: [{expression: "%s.all(a, %[1]s.all(b, %[1]s.all(c, %[1]s.all(d, a == d))))"}]`, list)): true,
		rego(`violation[{"msg": 1}] { true }`):                   false,
		cel(`validations: [{expression: "object.absent == 1"}]`): false,
	} {
		verdict := judge(t, constraint(t, policies(code, "", "")), pod)
		require.True(t, verdict.Results[0].Error, code)
		require.Equal(t, want, verdict.OverBudget, code)
	}
}
