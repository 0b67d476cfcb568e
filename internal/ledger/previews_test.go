package ledger

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/test/testbed"
)

func carriesAFewPreviews(t *testing.T, f *fixture) {
	ctx, incarnation := t.Context(), f.feed.Incarnation
	start := func(id string, limit time.Duration) error {
		return f.StartPreview(ctx, incarnation, id, []byte("what of "+id), limit)
	}
	require.NoError(t, start("abandoned", time.Millisecond))
	testbed.Eventually(t, func() error {
		if _, _, err := f.session.PreviewRequest(ctx, "abandoned"); !errors.Is(err, ErrPreviewEnded) {
			return errors.Join(errors.New("it is still open"), err)
		}
		return nil
	})
	for _, id := range []string{"a", "b", "b"} {
		require.NoError(t, start(id, time.Hour))
	}
	require.ErrorIs(t, start("c", time.Hour), ErrTooManyPreviews)
	require.Equal(t, []string{"a", "b"}, f.state().Previews)

	request, _, err := f.session.PreviewRequest(ctx, "a")
	require.NoError(t, err)
	require.Equal(t, "what of a", string(request))
	require.NoError(t, f.session.SetPreviewResult(ctx, "a", []byte("this")))
	workers := []string{"worker", "departed"}
	require.Equal(t, map[string]string{"worker": "this", "departed": ""}, must(f.PreviewResults(ctx, incarnation, "a", workers))(t))
	require.Equal(t, map[string]string{"departed": ""}, must(f.PreviewResults(ctx, incarnation, "b", workers))(t))

	require.NoError(t, errors.Join(f.EndPreview(ctx, "a"), f.EndPreview(ctx, "b"), f.session.SetPreviewResult(ctx, "b", []byte("late"))))
	require.Empty(t, f.state().Previews)
	require.Zero(t, must(must(f.client(ctx))(t).HLen(ctx, f.keys.single("previews")[0]).Result())(t))
}

func keepsCostsAndCountsViolatingObjects(t *testing.T, f *fixture) {
	ctx, incarnation := t.Context(), f.feed.Incarnation
	other := must(f.Join(ctx, incarnation, "other", 0))(t)
	require.NoError(t, other.SetCosts(ctx, []byte("costly")))
	require.ElementsMatch(t, []string{"costly", ""}, must(f.Costs(ctx, incarnation))(t))
	require.NoError(t, errors.Join(other.Leave(ctx), f.session.SetCosts(ctx, []byte("cheap"))))
	require.Equal(t, []string{"cheap"}, must(f.Costs(ctx, incarnation))(t))

	require.NoError(t, f.commit(writeOf("a", "one", "two"), writeOf("b", "one"), writeOf("c")))
	require.Equal(t, 2, must(f.CountViolatingObjects(ctx, incarnation, "rule", []schema.GroupKind{things().GroupKind(), {Kind: "Pod"}}))(t))
}
