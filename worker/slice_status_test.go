package worker

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/kube"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

func TestTheReportFollowsTheSliceState(t *testing.T) {
	s, now := &sliceStatus{evaluates: true, changed: loop.NewNotifier()}, time.Now()
	queues := [stageCount]*eventQueue{feedStage: newEventQueue(nil), auditStage: newEventQueue(nil)}
	audit := func(state sliceState, inputsHash string) func() {
		return func() { s.advance(auditStage, progress{state: state, inputsHash: inputsHash}) }
	}
	health := func(health kube.Health) func() { return func() { s.setHealth(health) } }
	type report = pool.SliceReport
	listed, evaluated := report{Listed: true, Current: true}, report{Listed: true, Evaluated: true, Current: true}
	stale, failing := report{Listed: true, Evaluated: true}, report{Listed: true, Evaluated: true, Problem: "down"}
	for _, step := range []struct {
		name      string
		do        func()
		want      report
		resyncing bool
	}{
		{"started", func() { s.start(queues) }, report{}, true},
		{"forbidden", health(kube.Health{Err: errors.New("no"), Refused: true}), report{Refused: true, Problem: "no"}, false},
		{"read, but not committed", health(kube.Health{Synced: true}), report{}, true},
		{"the feed has the list", func() { s.advance(feedStage, progress{state: stateEvaluated}) }, listed, true},
		{"the evaluator is behind the feed", audit(stateListing, "now"), listed, true},
		{"evaluated under old policies", audit(stateEvaluated, "old"), listed, true},
		{"evaluated", audit(stateEvaluated, "now"), evaluated, false},
		{"a later write to the feed", func() { s.advance(feedStage, progress{state: stateEvaluated}) }, evaluated, false},
		{"a rule has changed", audit(stateEvaluating, "now"), listed, true},
		{"evaluated again", audit(stateEvaluated, "now"), evaluated, false},
		{"listing again", s.markUnsynced, stale, true},
		{"watching again", health(kube.Health{Synced: true}), evaluated, false},
		{"the feed is behind", func() { queues[feedStage].put(event{at: now.Add(-pool.MaxBacklogAge)}) }, stale, false},
		{"Redis fails", func() { s.setError(feedStage, errors.New("down")) }, failing, false},
		{"the other stage works", audit(stateEvaluated, "now"), failing, false},
		{"restarted", func() { s.restart(errors.New("lost")) }, report{Problem: "lost"}, false},
	} {
		step.do()
		snapshot := s.snapshot(now, "now")
		require.Equal(t, step.want, snapshot.report(ledger.Claim{}, true), step.name)
		require.Equal(t, step.resyncing, snapshot.resyncing(), step.name)
		require.False(t, snapshot.report(ledger.Claim{}, false).Current, step.name)
	}
}

func TestAReaderHasListedOnceItsFeedAndItsPartitionsHaveTheList(t *testing.T) {
	for first, second := range map[stage]stage{feedStage: partitionStage, partitionStage: feedStage} {
		s := &sliceStatus{changed: loop.NewNotifier()}
		s.start([stageCount]*eventQueue{feedStage: newEventQueue(nil), partitionStage: newEventQueue(nil)})
		s.advance(first, progress{state: stateEvaluated})
		require.Equal(t, stateListing, s.snapshot(time.Now(), "").state)
		s.advance(second, progress{state: stateEvaluated})
		require.Equal(t, stateEvaluated, s.snapshot(time.Now(), "").state)
	}
}
