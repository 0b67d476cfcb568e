package server

import (
	"cmp"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

// history returns the events before the bookmark, and its cursor.
func (f *fixture) history(query string) (events []finding.Event, cursor string) {
	f.t.Helper()
	events = get[finding.Event](f, api.HistoryPath+"?"+query)
	last := events[len(events)-1]
	require.Equal(f.t, finding.Bookmark, last.Type)
	return events[:len(events)-1], last.Cursor
}

func describeEvents(events []finding.Event) (lines []string) {
	for _, event := range events {
		lines = append(lines, string(event.Type)+" "+event.Reason+cmp.Or(event.Finding, &finding.Finding{}).Object.Name)
	}
	return lines
}

func TestReplayingTheHistoryGivesThePresentFromAnyCursor(t *testing.T) {
	f, rounds := newRandomFixture(t, 35)
	random := rand.New(rand.NewPCG(8, 2))
	for range 30 {
		f.commitRandom(random)
	}
	f.finishFirstAudit()
	eventCount := 0
	for range rounds {
		filter := pick(random, api.Filter{}, randomFilter(random))
		query := filter.Values().Encode()
		held := f.expected(filter)
		_, start := f.history("since=0s")
		for range 8 {
			f.commitRandom(random)
		}
		events, end := f.history(query + "&after=" + start)
		for _, event := range events {
			if event.Type == finding.Opened {
				held = append(held, *event.Finding)
				continue
			}
			var neverOpen []finding.Finding
			neverOpen, held = finding.Difference(held, []finding.Finding{*event.Finding})
			require.Empty(t, neverOpen)
		}
		requireSame(t, f.expected(filter), held, "%+v", filter)
		eventCount += len(events)
		if len(events) > 0 {
			i := random.IntN(len(events))
			rest, _ := f.history(query + "&after=" + events[i].Cursor)
			require.Equal(t, events[i+1:], rest)
		}
		rest, _ := f.history(query + "&after=" + end)
		require.Empty(t, rest)
	}
	require.Greater(t, eventCount, 6*rounds)
}

func TestTheHistorySaysWhereItMayLackEvents(t *testing.T) {
	l, redis := openRedis(t)
	f := newFixture(t, l)
	expect := func(query string, want ...string) (events []finding.Event, cursor string) {
		t.Helper()
		events, cursor = f.history(query)
		require.Equal(t, want, describeEvents(events))
		return events, cursor
	}

	f.commitPod("old", "it is wrong")
	expect("since=1h", "gap "+notBegun)
	f.finishFirstAudit()
	f.commitPod("brief", "it is wrong")
	f.commitPod("brief", "it is wrong")
	f.commitPod("brief")
	events, cursor := expect("since=1h", "gap "+notBegun, "opened brief", "resolved brief")
	expect("namespace=elsewhere", "gap "+notBegun)
	// Each commit's time is later than the last one's, so it may be ahead of the clock, and since must be in the past.
	time.Sleep(time.Until(events[2].Time))
	expect("since="+events[2].Time.Format(time.RFC3339Nano), "resolved brief")

	f.commitPod("forgotten", "it is wrong")
	f.overflowJournal()
	f.commitPod("recent", "it is wrong")
	expect("search=wrong&since=1h", "gap "+notKept, "opened recent")
	events, cursor = expect("search=wrong&after="+cursor, "gap "+notKept, "opened recent")

	time.Sleep(time.Until(events[1].Time.Add(time.Millisecond)))
	require.NoError(t, redis.Do(t.Context(), "FLUSHALL").Err())
	f.begin()
	f.commitPod("old", "it is wrong")
	f.finishFirstAudit()
	f.commitPod("old")
	expect("after="+cursor, "gap "+notIntact, "gap "+notBegun, "resolved old")
}

func TestTheHistoryNamesAConstraintThatHasGone(t *testing.T) {
	f := newFixture(t, ledger.NewEmbedded())
	f.finishFirstAudit()
	f.commitPod("cart", "it is wrong")
	gone := f.plan.Constraints[0]
	f.plan.Constraints = f.plan.Constraints[1:]
	f.publish()
	events, _ := f.history("constraint=" + gone.String())
	require.Equal(t, []string{"gap " + notBegunInMemory, "opened cart"}, describeEvents(events))
}

func TestARestartWithoutRedisIsNotBlamedOnRedis(t *testing.T) {
	before, after := newFixture(t, ledger.NewEmbedded()), newFixture(t, ledger.NewEmbedded())
	_, cursor := before.history("")
	after.finishFirstAudit()
	events, _ := after.history("after=" + cursor)
	require.Equal(t, "gap "+notIntactInMemory, describeEvents(events)[0])
	require.NotContains(t, strings.Join(describeEvents(events), " "), "Redis")
}

func TestBadQueriesAreNamed(t *testing.T) {
	f := newFixture(t, ledger.NewEmbedded())
	for target, want := range map[string]string{
		api.HistoryPath + "?since=yesterday":            "must be a duration",
		api.HistoryPath + "?since=2999-01-01T00:00:00Z": "a past time",
		api.HistoryPath + "?after=x.-1.0.0":             "cursor of an earlier event",
		api.HistoryPath + "?after=x&since=1h":           "not both",
		api.HistoryPath + "?watch=yes":                  "true or false",
		api.ExportPath + "?format=xlsx":                 "one of json, jsonl, csv",
		api.SearchPath + "?continue=x":                  "token of an earlier answer",
		api.SearchPath + "?olderThan=soon":              "such as 90m, 7d",
		api.SearchPath + "?namespaceSelector=a+b":       "namespaceSelector: ",
		api.SearchPath + "?workload=web":                "must be KIND/NAME",
		api.HistoryPath + "?event=closed":               "opened or resolved",
	} {
		answer := f.request(http.MethodGet, target)
		require.Equal(t, http.StatusBadRequest, answer.Code, target)
		require.Contains(t, answer.Body.String(), want)
	}
}
