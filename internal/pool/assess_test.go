package pool

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/shard"
)

const (
	pods = "v1/Pod"
	// The Pod of each namespace has one partition as its home, and the other for overflow.
	podsInShop, podsInOther = "v1/Pod#0", "v1/Pod#1"
	namespaces              = "v1/Namespace"
)

func podIn(namespace string) finding.Object {
	want := map[string]shard.Placement{"shop": {Home: 0, Overflow: 1}, "other": {Home: 1, Overflow: 0}}[namespace]
	pod := finding.Object{Kind: "Pod", Namespace: namespace}
	for i := 0; shard.Place(pod.Kind, namespace, pod.Name, 2) != want; i++ {
		pod.Name = fmt.Sprintf("app%d-x2kqz", i)
	}
	return pod
}

// completeView is a complete pool: Pods in two partitions, and one constraint that reads Namespaces.
func completeView() View {
	plan := &Plan{
		Term: "term", EverSealed: true, Shards: []Shard{{Owner: "w", Epoch: "epoch"}, {Owner: "w", Epoch: "epoch"}},
		Constraints: []Constraint{{Key: "plain"}, {Key: "reader", Inputs: policy.Inputs{Namespaces: true}}},
		Streams: []Stream{
			{
				Resource: object.GuessResource(object.Kind{Version: "v1", Kind: "Pod"}), Audited: true, Epoch: "pods",
				Partitions: FeedSynced, MatchedBy: []int{0, 1},
			},
			{Resource: object.Namespaces(), Epoch: "namespaces", Feed: "feed", FeedState: FeedSynced},
		},
	}
	view := View{
		State: ledger.State{Term: "term", Leader: "leader", Members: map[string]ledger.Member{"w": {}}},
		Plan:  plan, Slices: plan.Slices(), InputsHash: "inputs",
		Reports: map[string]Report{"w": {InputsHash: "inputs", Slices: map[string]SliceReport{}}},
	}
	for _, slice := range view.Slices {
		view.Reports["w"].Slices[slice.ID] = SliceReport{Claim: ClaimID(plan.Claim(slice)), Listed: true, Evaluated: true, Current: true}
	}
	return view
}

func reporting(id string, edit func(*SliceReport)) func(*View) {
	return func(v *View) {
		report := v.Reports["w"].Slices[id]
		edit(&report)
		v.Reports["w"].Slices[id] = report
	}
}

func refuse(r *SliceReport) { *r = SliceReport{Claim: r.Claim, Refused: true, Problem: "forbidden"} }

func behind(r *SliceReport) { r.Current = false }

func overflowed(id shard.ID) func(*View) {
	return reporting(pods, func(r *SliceReport) { r.Overflowed = []shard.ID{id} })
}

func unsynced(state FeedState) func(*View) {
	return func(v *View) {
		v.Plan.Streams[0].Partitions = state
		v.Slices = v.Plan.Slices()
	}
}

func TestEachFaultIsAGapAndMarksOnlyTheAffectedFindingsStale(t *testing.T) {
	require.Empty(t, Assess(completeView()).Problems)
	require.True(t, completeView().Sealed())

	const (
		none   = "[]"
		shop   = "[plain@shop reader@shop]"
		reader = "[reader@other reader@shop]"
		all    = "[plain@other plain@shop reader@other reader@shop]"
	)
	for _, c := range []struct {
		fault      func(*View)
		gap, stale string
		sealed     bool
	}{
		{func(v *View) { v.LeaderHeartbeatAge = LivenessTimeout }, "there is no leader", none, true},
		{func(v *View) { v.Term = "next" }, "has only just begun", none, true},
		{func(v *View) { v.Plan.EverSealed = false }, "first audit has not finished", none, true},
		{func(v *View) { v.Members["w"] = ledger.Member{Age: time.Minute} }, "worker w: its heartbeats have stopped", all, true},
		{func(v *View) { v.Members, v.Reports = nil, nil }, "no worker has joined", all, false},
		{func(v *View) { v.Plan.Shards[v.Slices[0].Shard].Epoch = "next" }, "pods: it is being listed", all, false},
		{func(v *View) { v.Plan.Streams[0].Epoch = "next" }, "pods: it is being listed", all, false},
		{func(v *View) { v.InputsHash = "next" }, "pods: it is being audited", all, false},
		{unsynced(FeedPending), "pods: it is being listed", all, false},
		{func(v *View) { unsynced(FeedGap)(v); reporting(pods, refuse)(v) }, "pods: forbidden", all, true},
		{reporting(pods, behind), "pods: its worker is behind with changes]", all, true},
		{func(v *View) { reporting(podsInOther, behind)(v); overflowed(0)(v) }, "(in 1 of 2 partitions)", all, true},
		{func(v *View) { reporting(podsInShop, behind)(v); overflowed(0)(v) }, "(in 1 of 2 partitions)", shop, true},
		{func(v *View) { v.Plan.Streams[0].DiscoveryFailed = true }, "discovery of its API has failed", all, true},
		{func(v *View) { v.Plan.Streams[1].FeedState = FeedPending }, "namespaces: it is being listed", reader, false},
		{func(v *View) { v.Plan.Streams[1].FeedState = FeedGap }, "it reads v1/Namespace, which cannot be listed", reader, true},
		{reporting(podsInShop, behind), "behind with changes (in 1 of 2 partitions)", shop, true},
		{reporting(pods, refuse), "pods: forbidden", all, true},
		{reporting(namespaces, behind), "namespaces: its worker is behind", reader, true},
	} {
		view := completeView()
		c.fault(&view)
		assessment := Assess(view)
		require.False(t, assessment.Complete(), c.gap)
		require.Contains(t, fmt.Sprint(assessment.Problems), c.gap)
		require.Equal(t, c.sealed, view.Sealed(), c.gap)
		var stale []string
		for _, constraint := range []string{"plain", "reader"} {
			for _, namespace := range []string{"other", "shop"} {
				if assessment.IsStale(constraint, podIn(namespace)) {
					stale = append(stale, constraint+"@"+namespace)
				}
			}
		}
		require.Equal(t, c.stale, fmt.Sprint(stale), c.gap)
	}
}

func TestACauseIsListedBeforeItsEffects(t *testing.T) {
	view := completeView()
	view.LeaderHeartbeatAge = LivenessTimeout
	view.Plan.Problems = []finding.Problem{
		finding.Note(finding.PolicyInvalid, finding.Component("A/a"), "a note"),
		finding.Gap(finding.PolicyInvalid, finding.Component("Z/z"), "its template is broken"),
	}
	report := view.Reports["w"]
	report.Problems = []finding.Problem{finding.Gap(finding.WorkerFailed, finding.Worker("w"), "the API server does not answer: timeout")}
	view.Reports["w"] = report
	for _, slice := range view.Slices {
		reporting(slice.ID, behind)(&view)
	}
	reporting(podsInShop, func(r *SliceReport) { r.Problem = "forbidden" })(&view)

	var lines []string
	added := finding.Gap(finding.OPAFailed, finding.Component("opa"), "it refuses pods")
	for _, problem := range Assess(view).WithProblems([]finding.Problem{added}).Problems {
		lines = append(lines, problem.String())
	}
	require.Equal(t, []string{
		"gap: worker w: the API server does not answer: timeout",
		"gap: coordinator: there is no leader, so changes to policies, kinds and workers are not followed",
		"gap: Z/z: its template is broken",
		"gap: opa: it refuses pods",
		"gap: pods: forbidden (in 1 of 2 partitions)",
		"gap: namespaces: it may be out of date: the API server does not answer",
		"gap: pods: it may be out of date: the API server does not answer",
		"note: A/a: a note",
	}, lines)
}

func TestAConstraintIsCoveredByTheStreamsThatItMatchesReadsOrHasFindingsOn(t *testing.T) {
	describe := func(a Assessment, key string) string {
		c := a.Constraint(key)
		var words []string
		for word, holds := range map[string]bool{
			"unsealed": !c.Sealed, "unreadable": !c.Readable, "lagging": c.Lagging, "blocked": c.Blocked,
			"gaps": len(c.Gaps) > 0, "stale": a.TotalIsStale(key),
		} {
			if holds {
				words = append(words, word)
			}
		}
		slices.Sort(words)
		return strings.Join(words, " ")
	}
	onlyReaderMatches := func(v *View) { v.Plan.Streams[0].MatchedBy = []int{1} }
	plainHasFindings := func(v *View) {
		v.Counts = []ledger.Count{{Kind: v.Plan.Streams[0].GroupKind(), Constraint: "plain", Findings: 1}}
	}
	type edits = []func(*View)
	for name, c := range map[string]struct {
		edits         edits
		plain, reader string
	}{
		"complete":              {nil, "", ""},
		"never sealed":          {edits{func(v *View) { v.Plan.EverSealed = false }}, "unsealed", "unsealed"},
		"broken":                {edits{func(v *View) { v.Plan.Constraints[0].Blocked = true }}, "blocked stale", ""},
		"partial":               {edits{func(v *View) { v.Plan.PartialConstraints = []string{"plain"} }}, "stale", ""},
		"input behind":          {edits{reporting(namespaces, behind)}, "", "gaps lagging stale"},
		"input pending":         {edits{func(v *View) { v.Plan.Streams[1].FeedState = FeedPending }}, "", "gaps stale unsealed"},
		"input refused":         {edits{func(v *View) { v.Plan.Streams[1].FeedState = FeedGap }}, "", "blocked gaps stale"},
		"a partition behind":    {edits{reporting(podsInShop, behind)}, "gaps lagging stale", "gaps lagging stale"},
		"reader refused":        {edits{reporting(pods, refuse)}, "gaps stale unreadable", "gaps stale unreadable"},
		"partitions pending":    {edits{unsynced(FeedPending)}, "gaps lagging stale unsealed", "gaps lagging stale unsealed"},
		"unmatched kind behind": {edits{onlyReaderMatches, reporting(podsInShop, behind)}, "unreadable", "gaps lagging stale"},
		"a plan without matches": {
			edits{func(v *View) { v.Plan.Streams[0].MatchedBy = nil }, reporting(pods, behind)}, "gaps lagging stale", "gaps lagging stale",
		},
		"findings left on it": {
			edits{onlyReaderMatches, plainHasFindings, reporting(podsInShop, behind)}, "gaps lagging stale", "gaps lagging stale",
		},
	} {
		view := completeView()
		for _, edit := range c.edits {
			edit(&view)
		}
		require.Equal(t, c.plain, describe(Assess(view), "plain"), name)
		require.Equal(t, c.reader, describe(Assess(view), "reader"), name)
	}
}

func TestAFeedThatHasCaughtUpIsAGapUntilItsFollowersHaveToo(t *testing.T) {
	view := completeView()
	reporting(namespaces, func(r *SliceReport) { r.FeedCaughtUpAt = 7 })(&view)
	for position, complete := range map[int64]bool{0: false, 6: false, 7: true, 8: true} {
		view.Reports["follower"] = Report{FeedPositions: map[string]int64{"feed": position, "another feed": 0}}
		assessment := Assess(view)
		require.Equal(t, complete, assessment.Complete(), position)
		require.Equal(t, !complete, assessment.TotalIsStale("reader"), position)
		require.False(t, assessment.TotalIsStale("plain"), position)
	}
}

func TestAReaderThatHasCaughtUpIsAGapUntilItsEvaluatorsHaveToo(t *testing.T) {
	view := completeView()
	reporting(pods, func(r *SliceReport) { r.PartitionsCaughtUpAt = 7 })(&view)
	view.Reports["ahead"] = Report{FeedPositions: map[string]int64{"pods": 9}}
	for position, complete := range map[int64]bool{0: false, 6: false, 7: true, 8: true} {
		view.Reports["evaluator"] = Report{FeedPositions: map[string]int64{"pods": position}}
		assessment := Assess(view)
		require.Equal(t, complete, assessment.Complete(), position)
		require.Equal(t, !complete, assessment.IsStale("plain", podIn("shop")), position)
	}
}
