package ledger

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

func TestEveryKindOfRedisKeepsTheContract(t *testing.T) {
	for name, start := range map[string]func(*testing.T) backend{
		"embedded": func(*testing.T) backend { return embedded },
		"standalone": func(t *testing.T) backend {
			return opener(Options{URL: must(testbed.For(t).StartRedis(t.Context()))(t).URL() + "/3"})
		},
		"Valkey": func(t *testing.T) backend {
			return opener(Options{URL: must(testbed.For(t).StartValkey(t.Context()))(t).URL()})
		},
		"TLS and ACL": func(t *testing.T) backend { return opener(securedRedis(t, testbed.For(t))) },
		"Sentinel": func(t *testing.T) backend {
			bed := testbed.For(t)
			master := must(bed.StartRedis(t.Context()))(t)
			return opener(Options{URL: sentinelURL(must(bed.StartSentinel(t.Context(), master))(t))})
		},
		"Cluster": func(t *testing.T) backend {
			return opener(Options{URL: must(testbed.For(t).StartRedisCluster(t.Context()))(t)[0].URL()})
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			open := start(t)
			for clause, check := range map[string]func(*testing.T, *fixture){
				"stores-what-a-model-does":      storesWhatAModelDoes,
				"fences-a-deposed-leader":       fencesADeposedLeader,
				"fences-a-deposed-worker":       fencesADeposedWorker,
				"takes-each-commit-once":        takesEachCommitOnce,
				"keeps-first-seen-times":        keepsFirstSeenTimes,
				"keeps-members-and-reports":     keepsMembersAndReports,
				"sweeps-only-what-is-unplanned": sweepsOnlyWhatIsUnplanned,
				"serves-only-synced-feeds":      servesOnlySyncedFeeds,
				"notifies-of-changes":           notifiesOfChanges,
				"carries-a-few-previews":        carriesAFewPreviews,
				"reads-back-feed-entries":       readsBackFeedEntries,
				"partitions-as-a-model-does":    partitionsAsAModelDoes,
				"spreads-only-huge-workloads":   spreadsOnlyHugeWorkloads,
				"fences-partitions":             fencesPartitions,
				"keeps-costs":                   keepsCostsAndCountsViolatingObjects,
			} {
				t.Run(clause, func(t *testing.T) {
					l := open(t, clause)
					// One real server is enough to show that the scripts work at the production limits.
					if name != "standalone" {
						l.limits.pageSize, l.limits.feedLogLength = maxCommitWrites*2/3, 2*maxCommitWrites
					}
					f := newFixture(t, l)
					check(t, f)
					state := f.state()
					term := must(l.BeginTerm(t.Context(), state, "verifier"))(t)
					require.NoError(t, term.Verify(t.Context()), "the scripts keep every length and sum right")
					require.Empty(t, state.Damage)
				})
			}
		})
	}
}

func storesWhatAModelDoes(t *testing.T, f *fixture) {
	random := rand.New(rand.NewPCG(1, 0))
	kind := things().GroupKind()
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	records, bodies := map[object.Key]map[string]finding.Record{}, map[object.Key]string{}
	followed, position := map[object.Key]string{}, FeedPosition{}
	follow := func(raw object.Raw) {
		followed[raw.Key] = string(raw.Body)
		if raw.Deleted() {
			delete(followed, raw.Key)
		}
	}
	for round := range 30 {
		writes := make([]Write, 1+random.IntN(5)+round/29*2*f.limits.pageSize)
		for i := range writes {
			key := object.Key{Namespace: pick("", "a", "a-b", "ab"), Name: pick("x", "x y", "x:\x00é", "%s\n", fmt.Sprint(i))}
			messages := []string{pick("one", "two: 2"), pick("new\nline", `"quoted" \`, strings.Repeat("ü", 300))}
			next, raw := record(pick("r1", "r2"), messages[:random.IntN(3)]...), object.Raw{Key: key}
			if records[key] == nil {
				records[key] = map[string]finding.Record{}
			}
			records[key][next.Constraint] = next
			delete(bodies, key)
			if random.IntN(3) > 0 {
				bodies[key] = fmt.Sprintf("body\n%d", round)
				raw = object.NewRaw(key, []byte(bodies[key]))
			}
			writes[i] = Write{Key: key, Records: []finding.Record{next}, Feed: &raw}
		}
		require.NoError(t, f.commit(writes...))

		query := FindingsQuery{Constraint: pick("", "r1"), Namespace: pick("", "a")}
		var want, got, wantDigests, gotDigests []string
		counts := map[Count]int{}
		for key, byConstraint := range records {
			for _, r := range byConstraint {
				inNamespace := query.Namespace == "" || query.Namespace == key.Namespace
				if r.Digest != "" {
					wantDigests = append(wantDigests, fmt.Sprint(key, r.Constraint, r.Digest))
				}
				for _, result := range r.Results {
					counts[Count{Kind: kind, Constraint: r.Constraint, Action: result.EnforcementAction, Error: result.Error}]++
					if inNamespace && (query.Constraint == "" || query.Constraint == r.Constraint) {
						want = append(want, fmt.Sprint(key, r.Constraint, result))
					}
				}
			}
		}
		for _, found := range f.findings(query) {
			key := object.Key{Namespace: found.Object.Namespace, Name: found.Object.Name}
			got = append(got, fmt.Sprint(key, found.Constraint.Name, found.Result))
		}
		require.Equal(t, slices.Sorted(slices.Values(want)), slices.Sorted(slices.Values(got)))
		require.NoError(t, f.session.StoredRecords(t.Context(), f.claim, func(key object.Key, constraint, digest string) {
			gotDigests = append(gotDigests, fmt.Sprint(key, constraint, digest))
		}))
		require.Equal(t, slices.Sorted(slices.Values(wantDigests)), slices.Sorted(slices.Values(gotDigests)))
		stored := map[Count]int{}
		for _, count := range f.state().Counts {
			stored[Count{Kind: count.Kind, Constraint: count.Constraint, Action: count.Action, Error: count.Error}] = count.Findings
		}
		require.Equal(t, counts, stored)

		position = must(f.FeedChanges(t.Context(), f.feed, position, follow))(t)
		require.Equal(t, bodies, followed)
		clear(followed)
		require.Equal(t, position, must(f.FeedSnapshot(t.Context(), f.feed, follow))(t))
		require.Equal(t, bodies, followed)
		require.Len(t, must(f.session.StoredFeed(t.Context(), f.claim))(t), len(bodies))
	}
	require.Equal(t, []string{"", "a", "a-b", "ab"}, must(f.term.Namespaces(t.Context(), kind))(t))
}

func fencesADeposedLeader(t *testing.T, f *fixture) {
	ctx, seen := t.Context(), f.state()
	require.ErrorIs(t, f.term.Publish(ctx, Publication{Replaces: "an older revision"}), ErrFenced)

	successor := must(f.BeginTerm(ctx, seen, "successor"))(t)
	_, err := f.BeginTerm(ctx, seen, "paused between reading and beginning")
	require.ErrorIs(t, err, ErrFenced)
	for _, err := range []error{
		f.term.Heartbeat(ctx), f.term.Publish(ctx, Publication{Replaces: seen.Revision}), f.term.ExpireWorker(ctx, "worker", Member{}),
		f.term.SweepFindings(ctx, things().GroupKind(), nil), f.term.SweepFeed(ctx, things().String()), f.term.Resign(ctx),
	} {
		require.ErrorIs(t, err, ErrFenced)
	}
	state := f.state()
	require.True(t, successor.Matches(state))
	require.Equal(t, []string{"successor", "plan", "policies"}, []string{state.Leader, string(state.Plan), string(state.Policies)})

	require.NoError(t, successor.Resign(ctx))
	require.Empty(t, f.state().Leader)
	require.ErrorIs(t, successor.Heartbeat(ctx), ErrFenced)
}

func fencesADeposedWorker(t *testing.T, f *fixture) {
	require.NoError(t, f.commit(writeOf("a", "kept")))
	for _, depose := range []func(*Publication){
		func(p *Publication) { p.Epochs[0] = "moved" },
		func(p *Publication) { p.Epochs[0] = "" },
		func(p *Publication) { p.Streams[0].Epoch = "split" },
		func(p *Publication) { p.Streams = nil },
	} {
		f.publish(depose)
		require.ErrorIs(t, f.commit(writeOf("a", "lost")), ErrFenced)
	}
	f.publish(func(*Publication) {})
	must(f.Join(t.Context(), f.feed.Incarnation, "worker", 0))(t)
	require.ErrorIs(t, f.commit(writeOf("a", "lost")), ErrNotMember)
	require.Equal(t, []string{"kept"}, f.messages())
}

func takesEachCommitOnce(t *testing.T, f *fixture) {
	require.NoError(t, f.commit(writeOf("a", "first")))
	require.NoError(t, f.commit(writeOf("a", "second")))
	f.session.lastSent--
	require.NoError(t, f.commit(writeOf("a", "a repeat of the latest")))
	f.session.lastSent -= 2
	require.ErrorIs(t, f.commit(writeOf("a", "a late one")), ErrFenced)
	require.Equal(t, []string{"second"}, f.messages())
}

func keepsFirstSeenTimes(t *testing.T, f *fixture) {
	require.NoError(t, f.commit(writeOf("a", "old")))
	first := f.findings(FindingsQuery{})[0].FirstSeen
	require.WithinDuration(t, time.Now(), first, time.Hour)
	require.NoError(t, f.commit(writeOf("a", "new", "old")))
	both := f.findings(FindingsQuery{})
	require.True(t, both[0].FirstSeen.After(first))
	require.Equal(t, first, both[1].FirstSeen)
}

func keepsMembersAndReports(t *testing.T, f *fixture) {
	ctx, last := t.Context(), State{}
	for _, report := range []string{"one", "one", "two"} {
		require.NoError(t, f.session.Heartbeat(ctx, []byte(report)))
		last = must(f.Read(ctx, last, ReadOptions{Policies: true, Pool: true}))(t)
		require.Equal(t, []string{report, "plan", "policies"},
			[]string{string(last.Members["worker"].Report), string(last.Plan), string(last.Policies)})
	}
	_, err := f.Join(ctx, last.Incarnation, "worker", time.Hour)
	require.ErrorIs(t, err, ErrIDInUse)

	require.NoError(t, f.term.ExpireWorker(ctx, "worker", Member{Age: time.Hour}))
	require.NoError(t, f.session.Heartbeat(ctx, []byte("two")), "a heartbeat since the leader looked saves a worker")
	require.NoError(t, f.term.ExpireWorker(ctx, "worker", Member{}))
	require.ErrorIs(t, f.session.Heartbeat(ctx, []byte("two")), ErrNotMember)

	other := must(f.Join(ctx, last.Incarnation, "other one", time.Hour))(t)
	require.Equal(t, []string{"other one"}, slices.Collect(maps.Keys(f.state().Members)))
	require.NoError(t, other.Leave(ctx))
	require.Empty(t, f.state().Members)
}

func sweepsOnlyWhatIsUnplanned(t *testing.T, f *fixture) {
	require.NoError(t, f.commit(writeOf("a", "found")))
	sweep := func() State {
		require.NoError(t, f.term.SweepFindings(t.Context(), things().GroupKind(), f.state().Counts))
		require.NoError(t, f.term.SweepFeed(t.Context(), things().String()))
		return f.state()
	}
	require.Len(t, sweep().Counts, 1)
	f.publish(func(p *Publication) { p.Streams[0].Audited = false })
	require.NoError(t, f.term.SweepFindings(t.Context(), things().GroupKind(), nil))
	require.Len(t, f.messages(), 1, "the caller did not know of the constraint")
	require.Empty(t, sweep().Counts)
	require.Empty(t, f.findings(FindingsQuery{Constraint: "rule"}))
	require.Empty(t, f.messages())
	require.Contains(t, f.state().Feeds, things().String())
	f.publish(func(p *Publication) { p.Streams = nil })
	require.Empty(t, sweep().Feeds)
	require.Empty(t, must(f.session.StoredFeed(t.Context(), f.claim))(t))
}

func servesOnlySyncedFeeds(t *testing.T, f *fixture) {
	ignore := func(object.Raw) {}
	require.NoError(t, f.commit(writeOf("a", "first")))
	start := must(f.FeedSnapshot(t.Context(), f.feed, ignore))(t)
	churn := make([]Write, f.limits.feedLogLength+1)
	for i := range churn {
		churn[i] = Write{Key: object.Key{Name: "hot"}, Feed: new(object.NewRaw(object.Key{Name: "hot"}, []byte("x")))}
	}
	require.NoError(t, f.commit(churn...))
	_, err := f.FeedChanges(t.Context(), f.feed, start, ignore)
	require.ErrorIs(t, err, ErrLogTrimmed)

	f.publish(func(p *Publication) { p.Streams[0].FeedSynced = false })
	_, err = f.FeedSnapshot(t.Context(), f.feed, ignore)
	require.ErrorIs(t, err, ErrFenced)
	_, err = f.FeedChanges(t.Context(), f.feed, start, ignore)
	require.ErrorIs(t, err, ErrFenced)
}

func readsBackFeedEntries(t *testing.T, f *fixture) {
	f.publish(func(p *Publication) { p.Streams[0].FeedSynced = false })
	var writes []Write
	var keys []object.Key
	var want []object.Raw
	for i := range f.limits.pageSize + 2 {
		write := writeOf(fmt.Sprint(i))
		keys = append(keys, write.Key)
		if i%100 == 1 {
			writes = append(writes, write)
			want = append(want, *write.Feed)
		} else {
			want = append(want, object.Raw{Key: write.Key})
		}
	}
	require.NoError(t, f.commit(writes...))
	require.Equal(t, want, must(f.session.FeedEntries(t.Context(), f.claim, keys))(t))
}

func notifiesOfChanges(t *testing.T, f *fixture) {
	ctx, stop := context.WithCancel(t.Context())
	notifier, done := loop.NewNotifier(), make(chan struct{})
	go func() {
		defer close(done)
		f.Listen(ctx, notifier, TopicFeeds)
	}()
	testbed.Eventually(t, func() error {
		require.NoError(t, f.commit(writeOf("a", "news")))
		if len(notifier) == 0 {
			return errors.New("there was no notification")
		}
		return nil
	})
	stop()
	<-done
}
