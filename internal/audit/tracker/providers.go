package tracker

import (
	"container/heap"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/policy/externaldata"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

const (
	// minRenewal is the least time between two renewals of a verdict, whatever the TTL.
	minRenewal = time.Second
	// renewalGrace is how long a verdict counts as current while its renewal waits for the provider.
	renewalGrace = 30 * time.Second
	// The time until a failed call is tried again doubles from minRenewal, this many times.
	maxRetryDoublings = 5
	// maxDistinctGaps bounds the messages that are kept for one constraint, whose template can compute any number of names.
	maxDistinctGaps = 16
)

// verdictID names the evaluations of one object under one constraint.
type verdictID struct {
	entry      *entry
	constraint string
}

// providerVerdict is the state of a verdict that depends on providers.
type providerVerdict struct {
	verdictID
	// session is set while an answer is awaited. The earlier verdict stays meanwhile.
	session *externaldata.Session
	// digest is the version of the object that was last attempted. It is empty once the constraint has changed.
	digest object.Digest
	// gap is zero while the verdict can be trusted. overdue replaces it if a renewal takes too long.
	gap, overdue finding.Problem
	// failures counts the failed evaluations in a row, and renewing means that only time has made the next one due.
	failures int
	renewing bool
	// due is the time of the renewal, or during a renewal the end of its grace. position is in providerVerdicts.timers, or -1.
	due      time.Time
	position int
}

// providerVerdicts holds the verdicts of one Tracker that depend on providers.
type providerVerdicts struct {
	all    map[verdictID]*providerVerdict
	timers timerHeap
	// gaps counts the verdicts that have each gap, by constraint key.
	gaps map[string]map[finding.Problem]int
	// ready and interval come from the last call of Renew.
	ready    loop.Notifier
	interval time.Duration

	// mu guards answered, to which the providers' goroutines add.
	mu       sync.Mutex
	answered []verdictID
}

// evaluateRule evaluates an entry, and also returns the Session if the rule calls providers. It must not change the Tracker.
func (t *Tracker) evaluateRule(ctx context.Context, e *entry, rule Rule, reviews []*policy.Review) (policy.Verdict, *externaldata.Session) {
	if !rule.Needs.ExternalData {
		return rule.Evaluate(ctx, reviews...), nil
	}
	var session *externaldata.Session
	key, all, ready := verdictID{e, rule.Key}, &t.external, t.external.ready
	if l := all.all[key]; l != nil && l.session != nil && l.digest == e.digest {
		session = l.session
	} else {
		session = rule.NewSession(func() {
			all.mu.Lock()
			defer all.mu.Unlock()
			all.answered = append(all.answered, key)
			ready.Notify()
		})
	}
	return rule.Evaluate(session.Attempt(ctx), reviews...), session
}

// Renew schedules the objects whose answers have come or expired, and those whose failed calls are due to be tried again.
// Call it before each Step, when ready is notified, and at RenewAt. interval is the time between renewals if answers have no TTL.
func (t *Tracker) Renew(now time.Time, interval time.Duration, ready loop.Notifier) {
	all := &t.external
	all.ready, all.interval = ready, interval
	all.mu.Lock()
	answered := all.answered
	all.answered = nil
	all.mu.Unlock()
	for _, key := range answered {
		if l := all.all[key]; l != nil && l.session != nil {
			t.Reevaluate(l.entry.key, l.constraint, now)
		}
	}
	for len(all.timers) > 0 && !all.timers[0].due.After(now) {
		if l := heap.Pop(&all.timers).(*providerVerdict); l.session != nil {
			all.setGap(l, l.overdue)
		} else {
			l.renewing = true
			t.Reevaluate(l.entry.key, l.constraint, now)
		}
	}
}

// RenewAt is when Renew must next be called, or zero.
func (t *Tracker) RenewAt() time.Time {
	if len(t.external.timers) == 0 {
		return time.Time{}
	}
	return t.external.timers[0].due
}

// ProviderGaps returns one gap for each constraint that lacks a provider's answer for some object, by constraint key.
// Its code is finding.InProgress unless a call has failed. Evaluated does not cover these, so that other constraints do not wait.
func (t *Tracker) ProviderGaps() map[string]finding.Problem {
	if len(t.external.gaps) == 0 {
		return nil
	}
	gaps := map[string]finding.Problem{}
	for constraint, counts := range t.external.gaps {
		sorted := finding.SortProblems(slices.Collect(maps.Keys(counts)))
		failed := slices.IndexFunc(sorted, func(gap finding.Problem) bool { return gap.Code != finding.InProgress })
		gaps[constraint] = sorted[max(failed, 0)]
	}
	return gaps
}

// applyProviderResults records what an entry's results have asked of providers, and returns those that replace its verdicts.
func (t *Tracker) applyProviderResults(e *entry, results []ruleResult) []ruleResult {
	for i := 0; e.digest == "" && len(t.external.all) > 0 && i < len(t.evalContext.Rules); i++ {
		t.external.remove(verdictID{e, t.evalContext.Rules[i].Key})
	}
	if !slices.ContainsFunc(results, func(r ruleResult) bool { return r.session != nil }) {
		return results
	}
	kept := make([]ruleResult, 0, len(results))
	for _, result := range results {
		if result.session == nil || t.applyProviderResult(e, &result) {
			kept = append(kept, result)
		}
	}
	return kept
}

func (t *Tracker) applyProviderResult(e *entry, result *ruleResult) (replaces bool) {
	all, key, outcome, now := &t.external, verdictID{e, result.Constraint}, result.session.Outcome(), time.Now()
	if outcome == (externaldata.Outcome{}) {
		all.remove(key)
		return true
	}
	l, rule := all.get(key), t.rule(result.Constraint)
	continued := l.session == result.session
	if !continued {
		l.endSession()
	}
	l.renewing = l.renewing && l.digest == e.digest
	l.digest, l.session = e.digest, nil
	if outcome.WaitsFor != "" {
		l.session = result.session
		l.overdue = finding.Gap(finding.InProgress, rule.Subject(), "it waits for answers from the Provider %s", outcome.WaitsFor)
		switch {
		case l.failures > 0:
			all.setTimer(l, time.Time{})
		case !l.renewing:
			all.setTimer(l, time.Time{})
			all.setGap(l, l.overdue)
		case !continued:
			all.setTimer(l, now.Add(renewalGrace))
		}
		return false
	}
	isRetry := l.renewing && l.failures > 0
	l.renewing = false
	if outcome.Failure == (externaldata.Failure{}) {
		l.failures = 0
		all.setGap(l, finding.Problem{})
		if !rule.CachesAnswers() {
			outcome.Expires = now.Add(all.interval)
		}
		all.setTimer(l, now.Add(max(outcome.Expires.Sub(now), minRenewal)))
		return true
	}
	// Retries fall on multiples of their delay, so that those of many objects share requests.
	delay := minRenewal << min(l.failures, maxRetryDoublings)
	l.failures++
	all.setGap(l, rule.ProviderGap(outcome.Failure))
	all.setTimer(l, now.Add(delay-now.Sub(now.Truncate(delay))))
	// What the template makes of the failure is stored beside the earlier violations. A retry stores nothing, or messages that
	// differ each time would pile up. The digest differs from that of the same results after a recovery, which drop the earlier ones.
	result.KeepsEarlier, result.Digest = true, string(object.Sum([]byte("failed "+result.Digest)))
	return len(result.Results) > 0 && !isRetry
}

func (t *Tracker) rule(constraint string) (rule Rule) {
	if i := slices.IndexFunc(t.evalContext.Rules, func(r Rule) bool { return r.Key == constraint }); i >= 0 {
		rule = t.evalContext.Rules[i]
	}
	return rule
}

// pruneProviderVerdicts follows a change of the rules. A changed constraint keeps its gaps until its objects are evaluated again.
func (t *Tracker) pruneProviderVerdicts() {
	for key, l := range t.external.all {
		switch rule := t.rule(key.constraint); {
		case rule.Constraint == nil || rule.Hold != NotHeld || !rule.Needs.ExternalData || t.excluded(key.entry):
			t.external.remove(key)
		case t.changedIn[key.constraint] == t.generation:
			l.endSession()
			l.digest, l.failures = "", 0
		}
	}
}

// dependsOnProviders reports whether a provider's answer will have the entry evaluated again.
func (t *Tracker) dependsOnProviders(e *entry) bool {
	return len(t.external.all) > 0 &&
		slices.ContainsFunc(t.evalContext.Rules, func(rule Rule) bool { return t.external.all[verdictID{e, rule.Key}] != nil })
}

func (l *providerVerdict) endSession() {
	if l.session != nil {
		l.session.Close()
		l.session = nil
	}
}

func (all *providerVerdicts) get(key verdictID) *providerVerdict {
	if all.all == nil {
		all.all, all.gaps = map[verdictID]*providerVerdict{}, map[string]map[finding.Problem]int{}
	}
	if all.all[key] == nil {
		all.all[key] = &providerVerdict{verdictID: key, position: -1}
	}
	return all.all[key]
}

func (all *providerVerdicts) remove(key verdictID) {
	if l := all.all[key]; l != nil {
		l.endSession()
		all.setGap(l, finding.Problem{})
		all.setTimer(l, time.Time{})
		delete(all.all, key)
	}
}

func (all *providerVerdicts) close() {
	for key := range all.all {
		all.remove(key)
	}
}

func (all *providerVerdicts) setGap(l *providerVerdict, gap finding.Problem) {
	if l.gap == gap {
		return
	}
	counts := all.gaps[l.constraint]
	if counts == nil {
		counts = map[finding.Problem]int{}
		all.gaps[l.constraint] = counts
	}
	if counts[l.gap]--; counts[l.gap] <= 0 {
		delete(counts, l.gap)
	}
	if gap.Code == finding.ProviderFailed && counts[gap] == 0 && len(counts) >= maxDistinctGaps {
		gap.Message = "some objects are not evaluated: their calls to providers have failed"
	}
	if l.gap = gap; gap != (finding.Problem{}) {
		counts[gap]++
	}
	if len(counts) == 0 {
		delete(all.gaps, l.constraint)
	}
}

// setTimer takes the zero time for none.
func (all *providerVerdicts) setTimer(l *providerVerdict, due time.Time) {
	if l.position >= 0 {
		heap.Remove(&all.timers, l.position)
	}
	if l.due = due; !due.IsZero() {
		heap.Push(&all.timers, l)
	}
}

// timerHeap implements heap.Interface, with the verdict that is due first at the top.
type timerHeap []*providerVerdict

func (h *timerHeap) Len() int           { return len(*h) }
func (h *timerHeap) Less(i, j int) bool { return (*h)[i].due.Before((*h)[j].due) }

func (h *timerHeap) Swap(i, j int) {
	s := *h
	s[i], s[j] = s[j], s[i]
	s[i].position, s[j].position = i, j
}

func (h *timerHeap) Push(item any) {
	l := item.(*providerVerdict)
	l.position, *h = len(*h), append(*h, l)
}

func (h *timerHeap) Pop() any {
	last := len(*h) - 1
	l := (*h)[last]
	l.position, *h = -1, slices.Delete(*h, last, last+1)
	return l
}
