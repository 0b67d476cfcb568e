package pool

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

const (
	podsInShop = "v1/Pod@shop"
	namespaces = "v1/Namespace"
)

// soundView is a complete pool: Pods split in two, and one constraint that reads Namespaces.
func soundView() View {
	plan := &Plan{
		Term: "term", EverSealed: true, Shards: []Shard{{Owner: "w", Epoch: "epoch"}},
		Constraints: []Constraint{{Key: "plain"}, {Key: "reader", Inputs: policy.Inputs{Namespaces: true}}},
		Streams: []Stream{
			{Resource: object.GuessResource(object.Kind{Version: "v1", Kind: "Pod"}), Audited: true, Epoch: "pods", Split: true, Namespaces: []string{"other", "shop"}},
			{Resource: object.Namespaces(), Epoch: "namespaces", Feed: "feed", FeedState: FeedSynced},
		},
	}
	view := View{
		State: ledger.State{Term: "term", Leader: "leader", Members: map[string]ledger.Member{"w": {}}},
		Plan:  plan, Slices: plan.Slices(), InputsHash: "basis",
		Reports: map[string]Report{"w": {InputsHash: "basis", Slices: map[string]SliceReport{}}},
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

func TestAnyDoubtIsAGapAndMarksJustWhatItConcernsStale(t *testing.T) {
	require.Empty(t, Assess(soundView()).Problems)
	require.True(t, soundView().Sealed())

	const none, shop, reader, all = "[]", "[plain@shop reader@shop]", "[reader@other reader@shop]", "[plain@other plain@shop reader@other reader@shop]"
	for _, c := range []struct {
		doubt      func(*View)
		gap, stale string
		sealed     bool
	}{
		{func(v *View) { v.LeaderHeartbeatAge = LivenessTimeout }, "there is no leader", none, true},
		{func(v *View) { v.Term = "next" }, "has only just begun", none, true},
		{func(v *View) { v.Plan.EverSealed = false }, "first audit has not finished", none, true},
		{func(v *View) { v.Members["w"] = ledger.Member{Age: time.Minute} }, "worker w: its heartbeats have stopped", all, true},
		{func(v *View) { v.Members, v.Reports = nil, nil }, "no worker has joined", all, false},
		{func(v *View) { v.Plan.Shards[0].Epoch = "next" }, "pods: it is being listed", all, false},
		{func(v *View) { v.Plan.Streams[0].Epoch = "next" }, "pods: it is being listed", all, false},
		{func(v *View) { v.InputsHash = "next" }, "pods: it is being audited", all, false},
		{func(v *View) { v.Plan.Streams[0].CensusPending = true }, "pods: it is being listed", none, false},
		{func(v *View) { v.Plan.Streams[0].DiscoveryFailed = true }, "discovery of its API has failed", all, true},
		{func(v *View) { v.Plan.Streams[1].FeedState = FeedPending }, "namespaces: it is being listed", reader, false},
		{func(v *View) { v.Plan.Streams[1].FeedState = FeedGap }, "it reads v1/Namespace, which cannot be listed", reader, true},
		{reporting(podsInShop, func(r *SliceReport) { r.Current = false }), "behind with changes (in 1 of 2 namespaces)", shop, true},
		{reporting(podsInShop, func(r *SliceReport) { *r = SliceReport{Claim: r.Claim, Refused: true, Problem: "forbidden"} }), "pods: forbidden", shop, true},
		{reporting(namespaces, func(r *SliceReport) { r.Current = false }), "namespaces: its worker is behind", reader, true},
	} {
		view := soundView()
		c.doubt(&view)
		assessment := Assess(view)
		require.False(t, assessment.Complete(), c.gap)
		require.Contains(t, fmt.Sprint(assessment.Problems), c.gap)
		require.Equal(t, c.sealed, view.Sealed(), c.gap)
		var stale []string
		for _, constraint := range []string{"plain", "reader"} {
			for _, namespace := range []string{"other", "shop"} {
				if assessment.IsStale(constraint, finding.Object{Kind: "Pod", Namespace: namespace}) {
					stale = append(stale, constraint+"@"+namespace)
				}
			}
		}
		require.Equal(t, c.stale, fmt.Sprint(stale), c.gap)
	}
}

func TestACauseComesBeforeItsEffectsWhichNameIt(t *testing.T) {
	view := soundView()
	view.LeaderHeartbeatAge = LivenessTimeout
	view.Plan.Problems = []finding.Problem{finding.Note(finding.PolicyInvalid, finding.Component("A/a"), "a note"), finding.Gap(finding.PolicyInvalid, finding.Component("Z/z"), "its template is broken")}
	report := view.Reports["w"]
	report.Problems = []finding.Problem{finding.Gap(finding.WorkerFailed, finding.Worker("w"), "the API server does not answer: timeout")}
	view.Reports["w"] = report
	for _, slice := range view.Slices {
		reporting(slice.ID, func(r *SliceReport) { r.Current = false })(&view)
	}
	reporting(podsInShop, func(r *SliceReport) { r.Problem = "forbidden" })(&view)

	var lines []string
	for _, problem := range Assess(view).WithProblems([]finding.Problem{finding.Gap(finding.OPAFailed, finding.Component("opa"), "it refuses pods")}).Problems {
		lines = append(lines, problem.String())
	}
	require.Equal(t, []string{
		"gap: worker w: the API server does not answer: timeout",
		"gap: coordinator: there is no leader, so changes to policies, kinds and workers are not followed",
		"gap: Z/z: its template is broken",
		"gap: opa: it refuses pods",
		"gap: pods: forbidden (in 1 of 2 namespaces)",
		"gap: namespaces: it may be out of date: the API server does not answer",
		"gap: pods: it may be out of date: the API server does not answer (in 1 of 2 namespaces)",
		"note: A/a: a note",
	}, lines)
}
