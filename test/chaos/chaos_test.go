package chaos

import (
	"flag"
	"path/filepath"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/test/testbed"
)

//nolint:gochecknoglobals // Flags must exist before the test binary parses them.
var (
	seed       = flag.Uint64("seed", 1, "decides the faults, their timing and the changes; 0 takes a new one")
	faultCount = flag.Int("faults", 20, "how many faults to inject")
	only       = flag.String("only", "", "a regular expression that selects faults by name")
	raced      = flag.Bool("raced", false, "build the pool with the race detector")
	sabotage   = flag.Bool("sabotage", false, "also check that a pool without fencing, sealing, snapshots or the marker check is caught")
)

// build makes a binary for one test, with further flags for go build.
func build(t *testing.T, flags ...string) string {
	program := filepath.Join(t.TempDir(), "shardkeeper")
	require.NoError(t, testbed.Build(program, flags...))
	return program
}

func faultsNamed(t *testing.T, expression string) []fault {
	selector, err := regexp.Compile(expression)
	require.NoError(t, err)
	faults := slices.DeleteFunc(allFaults(), func(f fault) bool { return !selector.MatchString(f.name) })
	require.NotEmpty(t, faults, "no fault's name matches %q", expression)
	return faults
}

func TestThePromisesHoldUnderFaults(t *testing.T) {
	testbed.SkipIfShort(t)
	chosen := *seed
	if chosen == 0 {
		chosen = uint64(time.Now().Unix())
	}
	t.Logf("to replay: make chaos ARGS=\"-seed=%d -faults=%d -only='%s' -sabotage=false\"", chosen, *faultCount, *only)
	plan := newSchedule(faultsNamed(t, *only), chosen)
	program, err := testbed.Binary(*raced)
	require.NoError(t, err)
	env := newEnvironment(t, program)
	done, err := env.run(plan, *faultCount)
	require.NoError(t, err)

	require.Greater(t, env.checker.count(), len(done.recoveries), "too few pages were checked")
	states, decisions := 0, 0
	for _, o := range env.opas {
		require.Greater(t, o.checker.count(), len(done.recoveries), "too few states of the %s were checked", o.name)
		states += o.checker.count()
		decisions += o.decisions
		if o.name != deltaOPA {
			require.Greater(t, o.decisions, len(done.recoveries), "too few decisions of the %s were checked", o.name)
		}
	}
	slices.Sort(done.recoveries)
	t.Logf("%d faults of %d sorts in %d rounds; %d pages of findings, %d states of OPAs and %d decisions checked; "+
		"recovery took %s at the median and %s at most",
		done.faults, len(done.injected), len(done.recoveries), env.checker.count(), states, decisions,
		done.recoveries[len(done.recoveries)/2].Round(100*time.Millisecond), slices.Max(done.recoveries).Round(100*time.Millisecond))
}
