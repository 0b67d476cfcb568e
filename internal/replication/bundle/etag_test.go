package bundle

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/replication"
)

func TestAnETagThatCannotNameEveryKeyStillProtectsThem(t *testing.T) {
	key := func(i int) replication.DataKey {
		return replication.DataKey{Namespace: "ns", ConfigMap: strconv.Itoa(i), Key: "k"}
	}
	const keys, neverGood = 2 * maxMarks, -1
	build := func(broken int) *revision {
		content := &replication.Content{Documents: map[string]*replication.Document{}}
		content.BrokenKeys = []replication.DataKey{key(neverGood), key(broken)}
		for i := range keys {
			if i != broken {
				content.Documents[key(i).DocumentID()] = key(i).AddTo(nil, []byte("1"))
			}
		}
		return newRevision(replication.View{Name: "b"}, content, variant{}, nil)
	}
	base := build(neverGood)
	held := parseETag(base.etag.String())
	require.LessOrEqual(t, len(held.marks), maxMarks*markLength)
	for _, broken := range []int{0, 999, keys - 1} {
		lost, found := build(broken).wouldLose(held, nil)
		require.True(t, found)
		require.Equal(t, dataItem(key(broken)), lost)
	}
	_, found := build(keys).wouldLose(held, base)
	require.False(t, found, "a new key that is broken takes nothing away")
}
