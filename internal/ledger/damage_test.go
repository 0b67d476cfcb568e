package ledger

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

// fill gives every key some content.
func (f *fixture) fill() {
	ctx := f.t.Context()
	f.claim.Partitions = 1
	f.publish(func(p *Publication) {
		p.EverSealed, p.Streams[0].Partitioned, p.Streams[0].PartitionsSynced = true, true, true
	})
	a, b := writeOf("a", "one"), writeOf("b", "two")
	require.NoError(f.t, f.commit(a, b))
	must(f.session.OpenPartitions(ctx, f.claim))(f.t)
	must(f.session.CommitPartitions(ctx, f.claim, []object.Raw{*a.Feed, *b.Feed}))(f.t)
	require.NoError(f.t, errors.Join(f.session.Heartbeat(ctx, []byte("report")), f.term.Verify(ctx)))
}

// readers returns each way to read what fill has stored. Each gives its answer as text.
func (f *fixture) readers() map[string]func() (string, error) {
	ctx, incarnation, kind := f.t.Context(), f.feed.Incarnation, things().GroupKind()
	keys := []object.Key{writeOf("a").Key, writeOf("b").Key}
	page := func(constraint string) func() (string, error) {
		return func() (text string, err error) {
			err = f.Findings(ctx, FindingsQuery{Incarnation: incarnation, Kind: kind, Constraint: constraint}, func(r StoredRecord) bool {
				text += r.Findings[0].Message
				return true
			})
			return text, err
		}
	}
	bodies := func(objects []object.Raw) (text string) {
		for _, raw := range objects {
			text += string(raw.Body)
		}
		return text
	}
	return map[string]func() (string, error){
		"a page":              page(""),
		"a constraint's page": page("rule"),
		"the totals": func() (string, error) {
			state, err := f.Read(ctx, State{}, ReadOptions{Pool: true, Policies: true})
			if err == nil && state.Incarnation != incarnation {
				err = ErrNewIncarnation
			}
			return fmt.Sprint(state.Counts), err
		},
		"the violating objects": func() (string, error) {
			count, err := f.CountViolatingObjects(ctx, incarnation, "rule", []schema.GroupKind{kind})
			return fmt.Sprint(count), err
		},
		"a snapshot": func() (text string, err error) {
			_, err = f.FeedSnapshot(ctx, f.feed, func(raw object.Raw) { text += string(raw.Body) })
			return text, err
		},
		"the feed's changes": func() (text string, err error) {
			_, err = f.FeedChanges(ctx, f.feed, FeedPosition{}, func(raw object.Raw) { text += string(raw.Body) })
			return text, err
		},
		"feed entries": func() (string, error) {
			objects, err := f.session.FeedEntries(ctx, f.claim, keys)
			return bodies(objects), err
		},
		"a partition": func() (string, error) {
			changes, err := f.session.Partition(f.claim).Changes(ctx, 0, nil)
			return bodies(changes.Objects), err
		},
		"a partition's records": func() (text string, err error) {
			_, err = f.session.Partition(f.claim).Objects(ctx, keys, func(_ object.Key, _, digest string) { text += digest })
			return text, err
		},
	}
}

// Every reader gets the right answer or an error. The leader finds what no reader has, and the next incarnation is whole.
func TestAnyLostOrDamagedKeyLeadsToARebuild(t *testing.T) {
	server, ctx := must(testbed.For(t).StartRedis(t.Context()))(t), t.Context()
	l := opener(Options{URL: server.URL()})(t, DefaultPool)
	client := must(l.client(ctx))(t)
	do := func(command ...any) { require.NoError(t, client.Do(ctx, command...).Err()) }
	f := newFixture(t, l)
	f.fill()
	want := map[string]string{}
	for name, read := range f.readers() {
		want[name] = must(read())(t)
	}

	damages := map[string]func(){}
	stored := must(client.Keys(ctx, "*").Result())(t)
	for _, key := range stored {
		name := strings.TrimPrefix(key, string(l.keys))
		damages[name+" has another type"] = func() { do("SET", key, "text") }
		// The leader publishes a lost plan again.
		if name == "plan" {
			continue
		}
		damages[name+" is lost"] = func() { do("DEL", key) }
		damages[name+" and meta are lost"] = func() { do("DEL", key, l.keys.single("meta")[0]) }
		if client.Type(ctx, key).Val() == "zset" {
			damages[name+" has lost a member"] = func() { do("ZPOPMIN", key) }
		} else if name != "meta" {
			damages[name+" has lost a field"] = func() { do("HDEL", key, client.HKeys(ctx, key).Val()[0]) }
		}
	}
	findings, feed, partitions := l.keys.findings(things().GroupKind()), l.keys.feed(f.feed.Stream), l.keys.feed(f.feed.Stream+"#")
	damages["all keys of the findings are lost"] = func() {
		do("DEL", findings[0], findings[1], l.keys.constraintIndex(things().GroupKind(), "rule"), l.keys.single("counts")[0])
	}
	damages["all keys of the feed are lost"] = func() { do("DEL", feed[0], feed[1], feed[2], l.keys.single("feeds")[0]) }
	for _, place := range [][]string{
		{findings[0]}, {feed[0]}, {feed[2], "2"}, {partitions[0]},
		l.keys.single("counts"), l.keys.single("fences"), l.keys.single("reports"),
		append(l.keys.single("plan"), "plan"), append(l.keys.single("plan"), "policies"), append(l.keys.single("journal"), "2"),
		append(l.keys.single("meta"), "format"), append(l.keys.single("meta"), "commits"),
	} {
		damages[fmt.Sprint(place, " has another value")] = func() {
			do("HSET", place[0], append(slices.Clone(place[1:]), client.HKeys(ctx, place[0]).Val()...)[0], "text")
		}
	}
	require.Len(t, stored, 18, "a new key needs a place in fill")

	first, commits, dumps := f, f.session.lastSent, map[string]string{}
	for _, key := range stored {
		dumps[key] = must(client.Dump(ctx, key).Result())(t)
	}
	restore := func() {
		pipeline := client.Pipeline()
		pipeline.FlushAll(ctx)
		for key, dump := range dumps {
			pipeline.Restore(ctx, key, 0, dump)
		}
		must(pipeline.Exec(ctx))(t)
		f, first.session.lastSent = first, commits
		f.session.lastAcked.Store(commits)
		l.codecs.Clear()
	}

	for damage, apply := range damages {
		for name := range want {
			restore()
			apply()
			if got, err := f.readers()[name](); err == nil {
				require.Equal(t, want[name], got, "%s, when %s", name, damage)
			}
		}
		before := f.feed.Incarnation
		for _, read := range f.readers() {
			_, _ = read()
		}
		_, _ = f.SeekJournal(ctx, before, time.Now().Add(time.Hour))
		_ = f.term.Verify(ctx)
		require.NotEqual(t, before, f.state().Incarnation, damage)

		// Keys that nothing refers to any more are found when they are next written, and cost another rebuild.
		for range 3 {
			f = newFixture(t, l)
			if f.commit(writeOf("a", "one"), writeOf("b", "two")) == nil {
				if _, err := f.session.OpenPartitions(ctx, f.claim); err == nil && f.term.Verify(ctx) == nil {
					break
				}
			}
		}
		l.codecs.Clear()
		f.fill()
		for name, read := range f.readers() {
			require.Equal(t, want[name], must(read())(t), "%s, after %s", name, damage)
		}
	}
}

func TestARebuildKeepsThePlanAndTheLastGoodVersions(t *testing.T) {
	// Under Redis Cluster, a script can use only the keys that it was given.
	l := opener(Options{URL: must(testbed.For(t).StartRedisCluster(t.Context()))(t)[0].URL()})(t, DefaultPool)
	f, ctx := newFixture(t, l), t.Context()
	f.fill()
	require.NoError(t, f.term.SaveLastGood(ctx, "name", "text"))
	require.NoError(t, l.current.Del(ctx, l.keys.findings(things().GroupKind())[0]).Err())

	require.ErrorIs(t, f.term.Verify(ctx), ErrNewIncarnation)
	state := f.state()
	require.Equal(t, "findings:Thing.example.com has 0 entries instead of 2", state.Damage)
	require.Equal(t, "plan", string(state.Plan))
	require.Empty(t, state.Counts)
	require.Equal(t, map[string]string{"name": "text"}, must(l.LastGood(ctx, state.Incarnation))(t))

	next := newFixture(t, l)
	require.NoError(t, next.commit(writeOf("a", "new")))
	require.ErrorIs(t, l.rebuild(ctx, f.feed.Incarnation, "found late", nil), ErrNewIncarnation)
	require.Equal(t, []string{"new"}, next.messages())
	require.Empty(t, next.state().Damage)
}

func TestALedgerWithoutLengthsIsAdoptedWhole(t *testing.T) {
	f, ctx := newFixture(t, embedded(t, "")), t.Context()
	f.fill()
	meta := f.keys.single("meta")[0]
	for _, field := range must(f.current.HKeys(ctx, meta).Result())(t) {
		if strings.HasPrefix(field, "length") || strings.HasPrefix(field, "bytes:") || field == "findings" {
			require.NoError(t, f.current.HDel(ctx, meta, field).Err())
		}
	}
	require.NoError(t, f.commit(writeOf("a"), writeOf("c", "three")))
	f.term.dataKeys = nil
	require.NoError(t, f.term.Verify(ctx))
	require.Equal(t, f.feed.Incarnation, f.state().Incarnation)
	require.Equal(t, []string{"two", "three"}, f.messages())

	require.NoError(t, f.current.Del(ctx, f.keys.feed(f.feed.Stream)[0]).Err())
	require.ErrorIs(t, f.term.Verify(ctx), ErrNewIncarnation)
}
