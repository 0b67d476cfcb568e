package source

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

// folder is a folder of policies that a Files polls, on synctest's clock.
type folder struct {
	t     *testing.T
	dir   string
	files *Files
}

func newFolder(t *testing.T) *folder {
	f := &folder{t: t, dir: t.TempDir()}
	f.write("a.yaml", constraintNamed("a"))
	var err error
	f.files, err = NewFiles([]string{f.dir}, nil, policy.DefaultOptions())
	require.NoError(t, err)
	require.Equal(t, []string{"a"}, namesOf(f.poll().Documents))
	return f
}

func constraintNamed(name string) string {
	return "apiVersion: constraints.gatekeeper.sh/v1beta1\nkind: K\nmetadata: {name: " + name + "}\n"
}

// write gives every version of a file the same time, as reproducible builds do.
func (f *folder) write(name, text string) {
	path := filepath.Join(f.dir, name)
	require.NoError(f.t, os.WriteFile(path, []byte(text), 0o600))
	require.NoError(f.t, os.Chtimes(path, time.Unix(1, 0), time.Unix(1, 0)))
}

func (f *folder) poll() *Snapshot {
	time.Sleep(pollInterval)
	return f.files.Snapshot(f.t.Context(), object.Catalog{})
}

func namesOf(documents []manifest.Document) (names []string) {
	for _, document := range documents {
		names = append(names, document.Object.GetName())
	}
	return names
}

func TestAChangeOfTheSameSizeAndTimeIsUnknownUntilItIsLoaded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFolder(t)
		f.write("a.yaml", constraintNamed("b"))
		require.Nil(t, f.poll())
		loaded := f.poll()
		require.Equal(t, []string{"b"}, namesOf(loaded.Documents))
		require.Empty(t, loaded.Problems)
		require.Same(t, loaded, f.poll())
	})
}

func TestAFileThatKeepsBeingRewrittenDoesNotDelayOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFolder(t)
		rewriteAndPoll := func() *Snapshot {
			f.write("a.yaml", fmt.Sprintf("%s# written at %v\n", constraintNamed("a"), time.Now()))
			return f.poll()
		}
		require.Same(t, f.poll(), rewriteAndPoll(), "a comment is no change")
		f.write("b.yaml", constraintNamed("b"))
		require.Nil(t, rewriteAndPoll())
		loaded := rewriteAndPoll()
		require.Equal(t, []string{"a", "b"}, namesOf(loaded.Documents))
		require.Empty(t, loaded.Problems)
	})
}

func TestPoliciesThatNeverSettleAreLoadedUnderAGapAndNoneIsRemoved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFolder(t)
		earlier := f.poll().Documents
		var seen *Snapshot
		var name string
		for i := 0; seen == nil; i++ {
			require.Less(t, time.Duration(i)*pollInterval, 2*maxDebounce)
			name = fmt.Sprint("edit-", i)
			f.write("a.yaml", constraintNamed(name))
			seen = f.poll()
		}
		require.True(t, finding.HasGap(seen.Problems))
		require.Equal(t, []string{name, "a"}, namesOf(seen.WithUnreadFrom(earlier)))

		settled := f.poll()
		require.Empty(t, settled.Problems)
		require.Equal(t, []string{name}, namesOf(settled.WithUnreadFrom(earlier)))
	})
}
