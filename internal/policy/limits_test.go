package policy_test

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/policy"
)

// doubled returns statements after which v40 holds v0 2^40 times. step is formatted with its own number and the previous one.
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

// megabyte makes s a string of a million bytes.
const megabyte = `s := sprintf("%1000000d", [1]); `

// memoryBudget stands in for the 64 MiB of production, which takes seconds to fill.
const memoryBudget = 8 << 20

const outOfMemory = "error: the evaluation was stopped: it took too much memory"

// untimed returns a constraint that is evaluated anew each time, and never runs out of time.
func untimed(t *testing.T, compiler *policy.Compiler, code string) *policy.Constraint {
	return compileWith(t, compiler.Fork(), policies(rego(code), "", ""), withTimeout(time.Hour), withoutShortcuts).Constraints[0]
}

func TestAHugeValueIsAFailureAndNeverAPass(t *testing.T) {
	skipIfShort(t)
	const (
		copies               = `[s | numbers.range(1, 100)[_]]`
		operands, violations = " was given more than the limit of 16 MiB", "larger than the limit of 4 MiB"
	)
	for _, c := range []struct{ result, body, want string }{
		{`"x"`, megabyte + `concat("", ` + copies + `)`, "concat" + operands},
		{`"x"`, megabyte + `concat(s, ["" | numbers.range(1, 100)[_]])`, "concat" + operands},
		{`"x"`, megabyte + `json.marshal(` + copies + `)`, "json.marshal" + operands},
		{`sprintf("%v", [` + copies + `])`, megabyte + `true`, "sprintf" + operands},
		{`"x", "details": ` + copies, megabyte + `true`, violations},
		{`sprintf("%d%s", [numbers.range(1, 10)[_], s])`, megabyte + `true`, violations},
		{`"x"`, doubled(`v%d := concat("", [v%d, v%[2]d])`), "concat" + operands},
		{`"x"`, doubled(`v%d := array.concat([v%d], [v%[2]d])`) + `; json.marshal(v40)`, "json.marshal" + operands},
	} {
		t.Run(c.want, func(t *testing.T) {
			code := fmt.Sprintf(`violation[{"msg": %s}] { %s }`, c.result, c.body)
			found := messages(evaluate(t, constraint(t, policies(rego(code), "", ""), withTimeout(time.Hour)), pod))
			require.Len(t, found, 1, code)
			require.Regexp(t, "^error: .*"+c.want, found[0], code)
		})
	}
}

func TestAnEvaluationThatFillsMemoryIsAFailureAndNeverAPass(t *testing.T) {
	skipIfShort(t)
	compiler := base.ForkWithMemoryBudget(memoryBudget)
	for name, body := range map[string]string{
		"a long range": `count(numbers.range(1, 10000000000)) < 0`,
		"a long text":  megabyte + `count(replace(s, " ", s)) < 0`,
		"many texts":   megabyte + `count([concat("", [s, "a"]) | numbers.range(1, 100000)[_]]) < 0`,
	} {
		t.Run(name, func(t *testing.T) {
			c := untimed(t, compiler, `violation[{"msg": "x"}] { `+body+` }`)
			// The budget grows with the heap that the last collection has found.
			runtime.GC()
			require.Equal(t, []string{outOfMemory}, messages(evaluate(t, c, pod)))
		})
	}
}

func TestAConstraintThatKeepsTimingOutGetsLessTime(t *testing.T) {
	const (
		endless   = `violation[{"msg": "x"}] { r := numbers.range(1, 1000); r[_] + r[_] + r[_] + r[_] < 0 }`
		shortened = "error: the evaluation timed out: it was given only 500µs, because the constraint keeps passing its limits"
	)
	c := constraint(t, policies(rego(endless), "", ""), withTimeout(50*time.Millisecond))
	var all []string
	for i := 0; i < 20 && !slices.Contains(all, shortened); i++ {
		all = append(all, messages(evaluate(t, c, pod))...)
		require.Len(t, all, i+1)
	}
	require.Contains(t, all[0], "it passed the time limit of 50ms")
	require.Contains(t, all, shortened)
}

func TestAnEvaluationIsNotChargedWithTheMemoryOfOthers(t *testing.T) {
	skipIfShort(t)
	compiler := base.ForkWithMemoryBudget(memoryBudget)
	slow := untimed(t, compiler, `violation[{"msg": "found"}] { r := numbers.range(1, 150); count({1 | r[_] + r[_] < 0}) == 0 }`)
	greedy := untimed(t, compiler,
		`violation[{"msg": "x"}] { `+megabyte+`count([concat("", [s, "a"]) | numbers.range(1, 10000)[_]]) < 0 }`)

	review, slowDone := policy.NewReview(parseOne(t, pod)), make(chan struct{})
	var verdicts []policy.Verdict
	runtime.GC()
	go func() {
		defer close(slowDone)
		verdicts = []policy.Verdict{greedy.Evaluate(t.Context(), review), greedy.Evaluate(t.Context(), review)}
		// Memory that no evaluation holds appears while the slow one runs, and stays until that has finished.
		other := make([]byte, 8*memoryBudget)
		runtime.GC()
		slowDone <- struct{}{}
		runtime.KeepAlive(other)
	}()
	for running := true; running; {
		verdict := evaluate(t, slow, pod)
		require.Equal(t, []string{"found"}, messages(verdict))
		require.False(t, verdict.OverBudget)
		select {
		case <-slowDone:
			running = false
		default:
		}
	}
	for _, verdict := range verdicts {
		require.Equal(t, []string{outOfMemory}, messages(verdict))
		require.True(t, verdict.OverBudget)
	}
}

func TestGreedyEvaluationsThatRunTogetherAreAllStopped(t *testing.T) {
	skipIfShort(t)
	// An evaluation that is not stopped holds 1 GB, and then passes.
	c := untimed(t, base.ForkWithMemoryBudget(memoryBudget), `violation[{"msg": "x"}] { s := sprintf("%20000d", [1])
		count([concat("", [s, input.review.name]) | numbers.range(1, 50000)[_]]) < 0 }`)
	verdicts := make([]policy.Verdict, 8)
	var running sync.WaitGroup
	runtime.GC()
	for i := range verdicts {
		review := policy.NewReview(parseOne(t, pod))
		running.Go(func() { verdicts[i] = c.Evaluate(t.Context(), review) })
	}
	running.Wait()
	for _, verdict := range verdicts {
		require.Equal(t, []string{outOfMemory}, messages(verdict))
	}
}

func TestOnlyALimitMakesAnErrorOverBudget(t *testing.T) {
	skipIfShort(t)
	list := "[" + strings.Repeat("1, ", 40) + "1]"
	nestedLoops := fmt.Sprintf("%s.all(a, %[1]s.all(b, %[1]s.all(c, %[1]s.all(d, a == d))))", list)
	for code, want := range map[string]bool{
		rego(`violation[{"msg": sprintf("%1000000d", [numbers.range(1, 10)[_]])}] { true }`):           true,
		rego(`violation[{"msg": "x"}] { ` + megabyte + `concat("", [s | numbers.range(1, 100)[_]]) }`): true,
		cel(`validations: [{expression: "` + nestedLoops + `"}]`):                                      true,
		rego(`violation[{"msg": 1}] { true }`):                                                         false,
		cel(`validations: [{expression: "object.absent == 1"}]`):                                       false,
	} {
		verdict := evaluate(t, constraint(t, policies(code, "", "")), pod)
		require.True(t, verdict.Results[0].Error, code)
		require.Equal(t, want, verdict.OverBudget, code)
	}
}
