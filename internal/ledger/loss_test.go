package ledger

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

func TestWhoeverFindsAWriteLostReplacesTheIncarnation(t *testing.T) {
	bed := testbed.For(t)
	for finder, find := range map[string]func(*fixture, State, FeedPosition) error{
		"a commit": func(f *fixture, _ State, _ FeedPosition) error { return f.commit(writeOf("b", "later")) },
		"a heartbeat": func(f *fixture, _ State, _ FeedPosition) error {
			return f.session.Heartbeat(t.Context(), []byte("report"))
		},
		"a follower": func(f *fixture, _ State, position FeedPosition) error {
			_, err := f.FeedChanges(t.Context(), f.feed, position, func(object.Raw) {})
			return err
		},
		"a reader": func(f *fixture, last State, _ FeedPosition) error {
			must(f.Read(t.Context(), last, ReadOptions{}))(t)
			return ErrNewIncarnation
		},
	} {
		server := must(bed.StartRedis(t.Context(), "enable-debug-command yes"))(t)
		f := newFixture(t, opener(Options{URL: server.URL()})(t, DefaultPool))
		require.NoError(t, f.commit(writeOf("a", "saved")))
		require.NoError(t, server.Do(t.Context(), "SAVE").Err())
		require.NoError(t, f.commit(writeOf("a", "lost")))
		last, position := f.state(), must(f.FeedSnapshot(t.Context(), f.feed, func(object.Raw) {}))(t)
		require.NoError(t, server.Do(t.Context(), "DEBUG", "RELOAD", "NOSAVE").Err())

		require.ErrorIs(t, find(f, last, position), ErrNewIncarnation, finder)
		after := f.state()
		require.NotEqual(t, last.Incarnation, after.Incarnation, finder)
		require.Empty(t, after.Members, finder)
		require.Empty(t, after.Leader, finder)
		require.ErrorIs(t, f.term.Heartbeat(t.Context()), ErrNewIncarnation, finder)
	}
}

func TestAProcessWithNoMemoryDoesNotTakeASnapshotForCurrent(t *testing.T) {
	bed, ctx := testbed.For(t), t.Context()
	saved := fmt.Sprintf("dir %q", t.TempDir())
	server := must(bed.StartRedis(ctx, saved))(t)
	open := opener(Options{URL: server.URL()})
	f := newFixture(t, open(t, DefaultPool))
	require.NoError(t, f.commit(writeOf("a", "saved")))
	require.NoError(t, server.Do(ctx, "SAVE").Err())
	incarnation := func() string { return must(open(t, DefaultPool).Read(ctx, State{}, ReadOptions{}))(t).Incarnation }
	require.Equal(t, f.feed.Incarnation, incarnation(), "a new connection alone must change nothing")

	server.Kill()
	server = must(bed.StartRedisOn(ctx, server.Port, saved))(t)
	testbed.Eventually(t, func() error { return server.Do(ctx, "DBSIZE").Err() })
	restored := incarnation()
	require.NotEqual(t, f.feed.Incarnation, restored)
	require.Equal(t, restored, incarnation())
	require.Equal(t, []string{"saved"}, newFixture(t, f.Ledger).messages())
}

func TestAFlushMakesANewIncarnation(t *testing.T) {
	server := must(testbed.For(t).StartRedis(t.Context()))(t)
	f := newFixture(t, opener(Options{URL: server.URL()})(t, DefaultPool))
	require.NoError(t, server.Do(t.Context(), "FLUSHALL").Err())
	require.ErrorIs(t, f.commit(writeOf("a", "late")), ErrNewIncarnation)
	require.ErrorIs(t, f.Findings(t.Context(), FindingsQuery{Incarnation: f.feed.Incarnation}, nil), ErrNewIncarnation)
	require.NotEqual(t, f.feed.Incarnation, f.state().Incarnation)
}

func TestASentinelFailoverIsFollowed(t *testing.T) {
	bed, ctx := testbed.For(t), t.Context()
	master := must(bed.StartRedis(ctx))(t)
	replica := must(bed.StartRedis(ctx, "replicaof 127.0.0.1 "+master.Port))(t)
	says := func(server *testbed.Redis, text string, command ...any) {
		testbed.Eventually(t, func() error {
			if answer := server.Do(ctx, command...).String(); !strings.Contains(answer, text) {
				return errors.New(answer)
			}
			return nil
		})
	}
	says(replica, "master_link_status:up", "INFO", "replication")
	sentinel := must(bed.StartSentinel(ctx, master))(t)
	says(sentinel, "master-link-status:ok", "SENTINEL", "REPLICAS", testbed.SentinelMaster)
	f := newFixture(t, opener(Options{URL: sentinelURL(sentinel)})(t, DefaultPool))
	require.NoError(t, f.commit(writeOf("a", "before")))
	says(replica, "before", "HVALS", f.keys.findings(things().GroupKind())[0])

	master.Kill()
	testbed.Eventually(t, func() error {
		if err := f.commit(writeOf("b", "refused")); !errors.Is(err, ErrNewIncarnation) {
			return fmt.Errorf("a commit has not met a new incarnation: %w", err)
		}
		return nil
	})
	f = newFixture(t, f.Ledger)
	require.NoError(t, f.commit(writeOf("b", "after")))
	require.Equal(t, []string{"before", "after"}, f.messages())
}

func TestALaterFormatIsRefusedAndLeftAlone(t *testing.T) {
	server, ctx := must(testbed.For(t).StartRedis(t.Context()))(t), t.Context()
	open := opener(Options{URL: server.URL()})
	f := newFixture(t, open(t, DefaultPool))
	require.NoError(t, server.Do(ctx, "HSET", f.keys.common()[0], "format", "99", "server", "another").Err())
	writes := func() string {
		return regexp.MustCompile(`rdb_changes_since_last_save:\d+`).FindString(server.Do(ctx, "INFO", "persistence").String())
	}
	before := writes()
	require.NotEmpty(t, before)
	_, err := open(t, DefaultPool).Read(ctx, State{}, ReadOptions{})
	require.ErrorContains(t, err, "the ledger has format 99")
	require.Equal(t, before, writes())
}

func TestErrorsNeverShowThePassword(t *testing.T) {
	for _, url := range []string{
		"redis://user:s3cret/+@host:6379", "redis://user:s3cret#@host", "redis://user:s3cret?x@host", "redis://user:s3cret%zz@host",
		"user:s3cret@host:6379", "http://user:s3cret@host", "redis://user:s3cret@host/zero", "redis://user:s3cret@host?colour=red",
	} {
		_, err := Open(Options{URL: url, Pool: DefaultPool})
		require.ErrorContains(t, err, "--redis-url", url)
		require.NotContains(t, err.Error(), "s3cret")
	}
	_, err := Open(Options{URL: "redis://127.0.0.1", Pool: "a}b"})
	require.ErrorContains(t, err, "--pool")

	options := securedRedis(t, testbed.For(t))
	options.Password = always("s3cret-but-wrong")
	_, err = opener(options)(t, DefaultPool).Read(t.Context(), State{}, ReadOptions{})
	require.ErrorContains(t, err, "user or password is wrong")
	require.NotContains(t, fmt.Sprintf("%+v", err), "s3cret")
}

func TestOnlyANewLeaderMigratesFormat1(t *testing.T) {
	f := newFixture(t, embedded(t, ""))
	ctx := t.Context()
	f.publish(func(p *Publication) { p.EverSealed = true })
	require.NoError(t, f.commit(writeOf("a", "found")))
	before, found := f.state(), f.findings(FindingsQuery{})
	require.NoError(t, f.current.HSet(ctx, f.keys.common()[0], "format", "1").Err())

	require.Equal(t, found, f.findings(FindingsQuery{}), "a standby serves the earlier format")
	require.NoError(t, f.Probe(ctx))
	_, err := f.Join(ctx, before.Incarnation, "new", 0)
	require.ErrorIs(t, err, ErrNotMigrated)
	require.ErrorIs(t, f.StartPreview(ctx, before.Incarnation, NewToken(), nil, time.Minute), ErrNotMigrated)
	require.NoError(t, f.commit(), "the earlier release's workers go on")

	must(f.BeginTerm(ctx, f.state(), "new leader"))(t)
	require.ErrorIs(t, f.commit(), ErrNotMember)
	must(f.Join(ctx, before.Incarnation, "new", 0))(t)
	require.Equal(t, found, f.findings(FindingsQuery{}))
	require.NoError(t, f.current.HSet(ctx, f.keys.common()[3], "late", NewToken()+" 1 -").Err())
	require.Equal(t, []string{"new"}, slices.Collect(maps.Keys(f.state().Members)), "an old worker that joins late is removed")
	require.Equal(t, before.Journal, f.state().Journal)
	require.Equal(t, Format, must(f.current.HGet(ctx, f.keys.common()[0], "format").Result())(t))
}
