package worker

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

func TestOnlyAnAdditionUnderAKnownNameCostsAList(t *testing.T) {
	d, raw := newDuplicateDetector(object.Resource{Watchable: true}), object.NewRaw(object.Key{Name: "a"}, []byte("{}"))
	list := func() {
		d.beginList()
		_, err := d.page([]object.Raw{raw})
		require.NoError(t, err)
		d.endList()
	}
	relists := func(raw object.Raw, added bool) bool {
		deliver, relist := d.event(raw, added)
		require.False(t, deliver && relist)
		return relist
	}
	list()
	require.False(t, relists(raw, false), "a change")
	require.False(t, relists(object.Raw{Key: raw.Key}, false), "a deletion")
	require.False(t, relists(raw, true), "the name is used again")
	require.True(t, relists(raw, true), "it may be a second object")
	list()
	other := object.NewRaw(raw.Key, []byte(`{"other": true}`))
	for range 5 {
		require.False(t, relists(raw, true), "the server replays its objects in each watch")
		require.True(t, relists(object.Raw{Key: raw.Key}, false), "that may have been a second object, which stays")
		list()
		require.True(t, relists(other, true))
		list()
	}
}
