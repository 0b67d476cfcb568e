package chaos

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/test/testbed"
)

// cut replaces the one place in a file that has a text.
type cut struct{ file, text, replacement string }

// overlay returns the build flag that makes the cuts, and leaves the checkout alone.
func overlay(t *testing.T, cuts []cut) string {
	sandbox, replaced := testbed.New(t.TempDir()), map[string]string{}
	for _, c := range cuts {
		path := filepath.Join(testbed.Root(), c.file)
		source, err := os.ReadFile(path)
		if earlier, found := replaced[path]; found {
			source, err = os.ReadFile(earlier)
		}
		require.NoError(t, err)
		require.Equal(t, 1, strings.Count(string(source), c.text), "%s in %s", c.text, c.file)
		replaced[path], err = sandbox.Write(c.file, []byte(strings.Replace(string(source), c.text, c.replacement, 1)))
		require.NoError(t, err)
	}
	encoded, _ := json.Marshal(struct{ Replace map[string]string }{replaced})
	path, err := sandbox.Write("overlay.json", encoded)
	require.NoError(t, err)
	return "-overlay=" + path
}

func TestThePromisesBreakWithoutWhatKeepsThem(t *testing.T) {
	fences := []cut{
		{"internal/ledger/session.go", `return {'not-member'} end`, `if #KEYS == 8 then return {'not-member'} end end`},
		{"internal/ledger/session.go", `if stored < acknowledged then`, `if holder == session and stored < acknowledged then`},
		{"internal/ledger/claim.go", `~= shardEpoch then return {'fenced'} end`, `~= shardEpoch then end`},
		{"internal/ledger/claim.go", `~= epoch then return {'fenced'} end`, `~= epoch then end`},
	}
	for name, c := range map[string]struct {
		cuts           []cut
		faults, breach string
	}{
		"fencing":            {cuts: fences, faults: "pause worker mid-commit", breach: revived + "|" + lost + "|" + missed},
		"fencing of readers": {cuts: fences, faults: "pause reader mid-commit", breach: revived + "|" + lost + "|" + missed},
		"sealing": {
			// Waiting for feeds alone hides all but a moment of the dip.
			cuts: []cut{
				{"internal/pool/report.go", `return r.Evaluated || r.Refused`, `return true`},
				{"internal/pool/plan.go", `s.FeedState != FeedPending && s.Partitions != FeedPending`, `true`},
			},
			faults: "Redis flushed, and lists slow", breach: lost + "|" + doubled,
		},
		"snapshots by default": {
			cuts:   []cut{{"internal/replication/settings.go", `BundleOptions: s.Default}`, `BundleOptions: BundleOptions{Deltas: true}}`}},
			faults: "pushed OPA answering 500", breach: snapshotOPA + ": (" + undecided + "|" + lost + ")",
		},
		"the marker check": {
			cuts: []cut{{
				"internal/replication/push/marker.go", `{Verb: replication.Remove, Path: recordPath("marker", p.marker)},`,
				`{Verb: replication.Replace, Path: recordPath("marker"), Value: func(out []byte) []byte { return append(out, "{}"...) }},`,
			}},
			faults: "writes to OPA delivered late", breach: pushedOPA + ": (" + revived + "|" + lost + ")",
		},
	} {
		t.Run(name, func(t *testing.T) {
			flag := overlay(t, c.cuts)
			if !*sabotage {
				t.Skip("the cuts still fit the code; make chaos builds and runs them")
			}
			done, err := newEnvironment(t, build(t, flag)).run(newSchedule(faultsNamed(t, c.faults), *seed), 30)
			require.Error(t, err)
			require.Regexp(t, c.breach, err.Error())
			t.Logf("caught after %d faults: %v", done.faults, err)
		})
	}
}
