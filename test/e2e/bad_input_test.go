package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/test/testbed"
	"github.com/shardkeeper/shardkeeper/test/testbed/remote"
)

// memoryCap is what one process with every role may take on bad input.
const memoryCap = 768 << 20

func (m *member) requireUnderMemoryCap() {
	m.t.Logf("peak: %d MiB", m.peakResident()>>20)
	require.Less(m.t, m.peakResident(), int64(memoryCap))
}

func TestRunawayPoliciesFailAloneAndInBoundedMemory(t *testing.T) {
	env := newEnvironment(t)
	env.build = plainBuild
	const copies = 12
	env.createMany(env.parse(configMap("default/cm", bad))[0], copies)
	here := onConfigMaps + ", namespaces: [default]"
	// Each policy reads the object's name, so that no cached verdict applies.
	pool := env.run("--evaluation-timeout=1s", env.policies(marked(here),
		rule("Endless", `violation[{"msg": "x"}] { r := numbers.range(count(input.review.name), 1000); r[_] + r[_] + r[_] + r[_] < 0 }`,
			here),
		rule("Greedy", `violation[{"msg": "x"}] { count(numbers.range(count(input.review.name), 10000000000)) < 0 }`, here)))
	var want []string
	for i := range copies {
		want = append(want, fmt.Sprintf("marked default/cm-%d", i), fmt.Sprintf("endless default/cm-%d error", i),
			fmt.Sprintf("greedy default/cm-%d error", i))
	}
	pool.expect(want...)
	env.delete(configMap("default/cm-0", bad))
	pool.expect(want[3:]...)
	pool.requireUnderMemoryCap()
}

func TestLargeObjectsMessagesAndAliasBombsStopNothingElse(t *testing.T) {
	env := newEnvironment(t)
	env.build = plainBuild
	const copies, messageBytes = 20, 1_000_000
	env.apply(crd("example.com", "v1", "Blob", "blobs", "Cluster"), namespace("opa", good))
	env.createMany(env.parse(objectYAML("example.com/v1", "Blob", "blob", good, "text: "+strings.Repeat("x", 1_500_000)))[0], copies)
	bomb := "a: &a [x, x, x, x, x, x, x, x]\n"
	for name := 'b'; name <= 'z'; name++ {
		bomb += fmt.Sprintf("%c: &%[1]c [%s]\n", name, strings.Repeat(fmt.Sprintf("*%c, ", name-1), 8))
	}
	env.apply(configMapWith("opa/bomb", asData, "value", bomb), configMapWith("opa/fine", asData, "value", "1"))
	target := env.opa("")
	pool := env.run(target.flag(), "--namespaces=opa", "--replicate-cluster=example.com/v1/blobs",
		"--redis-url", env.redis.URL(), env.policies(
			rule("Wordy", fmt.Sprintf(`violation[{"msg": substring(input.review.object.text, 0, %d)}] { true }`, messageBytes),
				`kinds: [{apiGroups: [example.com], kinds: [Blob]}]`)))

	pool.await(func(status api.Status) error {
		if !status.Complete || !hasProblem(status, finding.SeverityNote, "aliases add more than the limit") {
			return fmt.Errorf("the problems are %v", status.Problems)
		}
		return nil
	})
	pages, found := 0, 0
	for page, err := range remote.URL(pool.url).Pages(api.Filter{}, api.MaxLimit) {
		require.NoError(t, err)
		for _, f := range page.Items {
			require.Equal(t, messageBytes, len(f.Message))
		}
		pages++
		found += len(page.Items)
	}
	require.Equal(t, copies, found)
	require.Greater(t, pages, 2, "a page must be bounded by its bytes")
	target.expect("opa", `{"fine": {"value": 1}}`)
	target.expectQuery("count(data.kubernetes.blobs)", fmt.Sprint(copies))
	pool.requireUnderMemoryCap()
}

func TestSlowClientsAndAFloodOfPollsAreTurnedAway(t *testing.T) {
	env := newEnvironment(t)
	env.build = plainBuild
	env.createMany(env.parse(configMap("default/cm", bad))[0], 5)
	pool := env.run("--replicate-cluster=v1/namespaces", env.policies(
		rule("Wordy", `violation[{"msg": sprintf("%1000000d", [1])}] { input.review.object.metadata.labels.bad }`, onConfigMaps)))
	complete := func(status api.Status) error {
		if !status.Complete {
			return fmt.Errorf("not complete: %v", status.Problems)
		}
		return nil
	}
	pool.await(complete)
	send := func(text string) net.Conn {
		connection, err := net.Dial("tcp", strings.TrimPrefix(pool.url, "http://"))
		require.NoError(t, err)
		t.Cleanup(func() { _ = connection.Close() })
		require.NoError(t, connection.SetDeadline(time.Now().Add(testbed.WaitTimeout)))
		_, err = io.WriteString(connection, text)
		require.NoError(t, err)
		return connection
	}
	answer := func(connection net.Conn) (code int, etag string) {
		response, err := http.ReadResponse(bufio.NewReader(connection), nil)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		return response.StatusCode, response.Header.Get("ETag")
	}
	const poll = "GET /bundles/kubernetes HTTP/1.1\r\nHost: localhost\r\nPrefer: wait=600\r\nIf-None-Match: %s\r\n\r\n"
	_, etag := answer(send(fmt.Sprintf(poll, "")))

	files := metric("process_open_fds", pool)
	send("GET /api/v1/status HTTP/1.1\r\nHo")
	send("POST /status HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1000\r\n\r\n{")
	// This client asks for more than the socket's buffers hold, and reads nothing.
	send(strings.Repeat("GET /api/v1/violations HTTP/1.1\r\nHost: localhost\r\n\r\n", 20))
	awaitMetric := func(name string, holds func(float64) bool) {
		testbed.Eventually(t, func() error {
			if value := metric(name, pool); !holds(value) {
				return fmt.Errorf("%s is %v", name, value)
			}
			return nil
		})
	}
	awaitMetric("process_open_fds", func(open float64) bool { return open >= files+3 })
	awaitMetric("process_open_fds", func(open float64) bool { return open <= files })

	const mostPolls = 4000
	first := send(fmt.Sprintf(poll, etag))
	for range mostPolls - 1 {
		send(fmt.Sprintf(poll, etag))
	}
	awaitMetric("shardkeeper_bundle_requests", func(open float64) bool { return open == mostPolls })
	code, _ := answer(send(fmt.Sprintf(poll, etag)))
	require.Equal(t, http.StatusServiceUnavailable, code)
	pool.await(complete)
	env.apply(namespace("new", good))
	code, _ = answer(first)
	require.Equal(t, http.StatusOK, code)
	pool.requireUnderMemoryCap()
}

// slowToCompile returns Rego that takes OPA exponential time to compile.
func slowToCompile() string {
	return `violation[{"msg": "x"}] { x := ` + strings.Repeat("[1|", 30) + "true" + strings.Repeat("]", 30) + ` }`
}

func TestATemplateThatNeverCompilesIsAGapAndHoldsUpNothing(t *testing.T) {
	env := newEnvironment(t)
	env.build = plainBuild
	env.apply(configMap("default/a", bad))
	leader, workers := env.pool(1, env.policies(marked(onConfigMaps)))
	leader.expect("marked default/a")

	policies := []string{rule("Nested", slowToCompile(), onConfigMaps), marked(onConfigMaps), constraint("Marked", "second", onConfigMaps)}
	env.policies(policies...)
	env.apply(configMap("default/b", bad))
	want := []string{"marked default/a", "marked default/b", "second default/a", "second default/b"}
	leader.expectGap("compiling it takes more than the limit of 5s of CPU time", want...)
	require.NotContains(t, leader.Log(), "has expired")
	require.Contains(t, leader.Log(), "is slow, and has not finished yet", "the others must be planned before the limit is reached")

	result, _ := leader.preview(env.proposal(constraint("Marked", "third", onConfigMaps)))
	require.True(t, result.Complete, "%v", result.Problems)
	env.policies(policies[1:]...)
	leader.expect(want...)

	env.policies(rule("Other", slowToCompile(), onConfigMaps))
	leader.expectGap("compiling it")
	terminate(leader, workers[0])
}

func TestAnEvaluationThatCannotBeInterruptedFailsAlone(t *testing.T) {
	t.Parallel()
	// OPA compares two values of 2^60 parts in one step.
	code := `violation[{"msg": "x"}] { a0 := input.review.name; b0 := input.review.name`
	for i := range 60 {
		code += fmt.Sprintf("; a%d := array.concat([a%d], [a%[2]d]); b%[1]d := array.concat([b%[2]d], [b%[2]d])", i+1, i)
	}
	documents := []string{rule("Stuck", code+"; a60 == b60 }", onConfigMaps), marked(onConfigMaps)}
	for i := range 5 {
		documents = append(documents, configMap(fmt.Sprintf("default/cm-%d", i), bad))
	}
	path := filepath.Join(t.TempDir(), "all.yaml")
	require.NoError(t, os.WriteFile(path, []byte("---\n"+strings.Join(documents, "\n---\n")), 0o600))
	done := runCommand(t, raceBuild, "audit", "--evaluation-timeout=200ms", "-f", path)
	require.Equal(t, 5, strings.Count(done.stdout, "it is marked"), done.stdout+done.stderr)
	require.Equal(t, 5, strings.Count(done.stdout, "the evaluation timed out"), done.stdout)
	require.NotContains(t, done.stderr, "DATA RACE")
}

func TestFindingsStayStaleWhileTheirEvaluationIsOverBudget(t *testing.T) {
	env := newEnvironment(t)
	const code = `violation[{"msg": "it is marked"}] { input.review.object.metadata.labels.bad }
		violation[{"msg": "never"}] { input.review.object.metadata.labels.slow;
		r := numbers.range(1, 1000); r[_] + r[_] + r[_] + r[_] < 0 }`
	env.apply(configMap("default/a", bad))
	leader, workers := env.pool(1, "--evaluation-timeout=300ms", env.policies(rule("Slow", code, onConfigMaps)))
	leader.expect("slow default/a")
	since := "since=" + time.Now().UTC().Format(time.RFC3339Nano)

	// The next worker knows the earlier finding only from the ledger.
	terminate(workers...)
	env.apply(configMap("default/a", bad+", slow: x"))
	second := env.worker("w2")
	leader.expect("slow default/a stale", "slow default/a error")
	terminate(second)
	env.worker("w3")
	leader.awaitWorkers("w3")
	leader.expect("slow default/a stale", "slow default/a error")
	_, found, err := leader.get(api.SearchPath + "?search=marked")
	require.NoError(t, err)
	require.Regexp(t, `"stale": ?true`, found)

	env.apply(configMap("default/a", bad))
	leader.expect("slow default/a")
	events, _ := leader.history(since)
	require.Equal(t, []string{"opened slow default/a error", "resolved slow default/a error"}, events)
}
