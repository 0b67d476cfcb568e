package main

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// fakePool answers every request with one body, and passes on the body of each request.
func fakePool(t *testing.T, body string) (flag string, received <-chan string) {
	bodies := make(chan string, 10)
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		sent, _ := io.ReadAll(r.Body)
		bodies <- string(sent)
		fmt.Fprint(w, body)
	}))
	t.Cleanup(site.Close)
	return "--server=" + site.URL, bodies
}

func TestAPreviewOfBadFilesIsRefusedBeforeAnythingIsSent(t *testing.T) {
	server, received := fakePool(t, `{"complete": true}`)
	const constraint = "{apiVersion: constraints.gatekeeper.sh/v1beta1, kind: K, metadata: {name: a}}"
	// JSON is much quicker to parse than YAML at this size.
	huge := `{"apiVersion": "constraints.gatekeeper.sh/v1beta1", "kind": "K", "metadata": {"name": "a"},
		"spec": {"parameters": {"a": "` + strings.Repeat("x", 4<<20) + `"}}}`
	for want, content := range map[string]string{
		"policy.yaml:2: invalid YAML":   "a: b\nc: d: e",
		"there is no policy to preview": podWith("web"),
		"is one of them misspelt":       "{apiVersion: constraint.gatekeeper.sh/v1beta1, kind: K, metadata: {name: a}, spec: {match: {}}}",
		"the limit of 1000":             strings.Repeat("---\n"+constraint+"\n", 1001),
		"the limit of 4 MiB":            huge,
	} {
		run(t, "preview", server, "-f", file(t, "policy.yaml", content)).is(t, 2, want)
	}
	run(t, "preview", server).is(t, 2, "with -f")
	require.Empty(t, received)
}

func TestAPreviewSendsOnlyPolicies(t *testing.T) {
	server, received := fakePool(t, `{"complete": true}`)
	secret := file(t, "secret.yaml", "{apiVersion: v1, kind: Secret, metadata: {name: a}, stringData: {password: s3cret}}")
	run(t, "preview", server, "-f", pinnedImages, secret).is(t, 0, "Secret is no policy kind")
	sent := <-received
	require.Contains(t, sent, "PinnedImages")
	require.NotContains(t, sent, "s3cret")
}

func TestAPreviewSendsOnlyTheNamesOfWhatToDelete(t *testing.T) {
	server, received := fakePool(t, `{"complete": true}`)
	run(t, "preview", server, "--delete=owner").is(t, 2, "not of the form KIND/NAME")
	run(t, "preview", server, "--delete=Config/system/config", "--delete-from", pinnedImages).is(t, 0, "")
	require.JSONEq(t, `{"delete": [{"kind": "Config", "namespace": "system", "name": "config"},
		{"group": "templates.gatekeeper.sh", "kind": "ConstraintTemplate", "name": "pinnedimages"},
		{"group": "constraints.gatekeeper.sh", "kind": "PinnedImages", "name": "pods"}]}`, <-received)
}

func TestAPreviewsGateCountsFindingsThatAreNotListed(t *testing.T) {
	server, _ := fakePool(t, `{"complete": true, "truncated": true, "totals": {"added": 3, "addedDeny": 1, "exempt": 1}, "severities": {
		"low": {"added": 1, "addedDeny": 1}, "medium": {"added": 1}, "none": {"added": 1}, "critical": {"exempt": 1, "removed": 1}}}`)
	for flags, code := range map[string]int{
		"": 1, "--fail-on=nothing": 0, "--fail-on-severity=high": 0, "--fail-on-severity=medium": 1,
		"--fail-on-severity=high --fail-on=any": 1,
	} {
		run(t, append([]string{"preview", server, "-f", pinnedImages}, strings.Fields(flags)...)...).is(t, code, "besides 1 exempt change")
	}
}

func TestAnAuditAgainstAClusterNeedsFilesAndNoBaseline(t *testing.T) {
	run(t, "audit", "--against-cluster").is(t, 2, "give -f")
	run(t, "audit", "--against-cluster", "-f", exampleCluster, "--baseline=old").is(t, 2, "the cluster is the baseline")
}

func TestAnAnswerThatIsNotCompleteIsNeverAllClear(t *testing.T) {
	for _, body := range []string{
		"", "{}", "<html>", `{"type": "opened", "cursor": "c"}`, `{"type": "bookmark", "cursor": "c", "complete": false}`,
	} {
		server, _ := fakePool(t, body)
		require.Equal(t, 2, run(t, "preview", server, "-f", pinnedImages).code, body)
		require.Equal(t, 2, run(t, "violations", server, "--since=1h").code, body)
	}
}

func TestTheHistoryRefusesFlagsThatItCannotHonour(t *testing.T) {
	server, _ := fakePool(t, "")
	for want, args := range map[string][]string{
		`--since is "yesterday"`:     {"--since=yesterday"},
		"use -o jsonl":               {"--watch", "-o=json"},
		"cannot be written as sarif": {"--since=1h", "-o=sarif"},
		"have no use with --since":   {"--since=1h", "--group-by=workload"},
	} {
		run(t, append([]string{"violations", server}, args...)...).is(t, 2, want)
	}
}
