package worker

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/audit"
	"github.com/shardkeeper/shardkeeper/internal/audit/tracker"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// ruleResolver works out each stream's rules and reference data from the plan and the feeds. It is not safe for concurrent use.
type ruleResolver struct {
	compiler *policy.Compiler
	feeds    *referenceFeeds

	// policiesDigest identifies the policies that set and pollInterval come from.
	policiesDigest string
	set            *policy.Set
	pollInterval   time.Duration

	view pool.View
	// streams holds those in which this worker has slices, by ID. evaluated holds the IDs of those that it evaluates.
	streams   map[string]*pool.Stream
	evaluated map[string]bool
	// planned holds the plan's constraints, by key.
	planned map[string]pool.Constraint
	// rules is keyed by stream ID. It is nil from a new plan until the next poll.
	rules map[string][]tracker.Rule
}

func newRuleResolver(l *ledger.Ledger, compiler *policy.Compiler) *ruleResolver {
	return &ruleResolver{compiler: compiler, set: &policy.Set{}, feeds: newReferenceFeeds(l)}
}

// compile compiles the view's policies if they have changed. It reuses the results of the leader's trials in a child process.
func (r *ruleResolver) compile(ctx context.Context, view pool.View) error {
	if view.PoliciesDigest == r.policiesDigest {
		return nil
	}
	policies, err := view.DecodePolicies()
	if err != nil {
		return err
	}
	set, err := r.compiler.CompileWith(ctx, policies.Documents, policies.Options, policy.TrialOptions{Known: policies.Trials})
	if err != nil {
		return err
	}
	r.policiesDigest = view.PoliciesDigest
	r.set = set
	r.pollInterval = policies.Interval
	return nil
}

// setPlan takes a new plan and this worker's slices in it. It returns a gap for each planned constraint that does not compile here.
func (r *ruleResolver) setPlan(ctx context.Context, view pool.View, owned []pool.Slice) (gaps []finding.Problem, err error) {
	if err := r.compile(ctx, view); err != nil {
		return nil, err
	}
	r.view = view
	r.rules = nil
	r.streams, r.evaluated = map[string]*pool.Stream{}, map[string]bool{}
	for _, slice := range owned {
		id := slice.Stream.ID()
		r.streams[id], r.evaluated[id] = slice.Stream, r.evaluated[id] || slice.Evaluates()
	}
	compiled := map[string]bool{}
	for _, c := range r.set.Constraints {
		compiled[c.Key] = c.Err == nil
	}
	r.planned = map[string]pool.Constraint{}
	for _, c := range view.Plan.Constraints {
		r.planned[c.Key] = c
		if !c.Blocked && !compiled[c.Key] {
			gaps = append(gaps, finding.Gap(finding.NotEvaluated, c.Subject(),
				"not evaluated: the leader can compile it and a worker cannot; do they run the same release?"))
		}
	}
	r.chooseFeeds()
	return gaps, nil
}

// poll reads the feeds that have changed, and returns an update for each stream that is affected, by ID.
// It returns updates together with an error too, since the other feeds may have changed.
func (r *ruleResolver) poll(ctx context.Context, stamps map[string]string) (map[string]ruleUpdate, error) {
	invalidations, holdsChanged, err := r.feeds.poll(ctx, stamps)
	newRules := r.rules == nil || holdsChanged
	if newRules {
		r.rules = map[string][]tracker.Rule{}
		for id, stream := range r.streams {
			r.rules[id] = r.rulesFor(stream)
		}
	}
	updates := map[string]ruleUpdate{}
	for id, rules := range r.rules {
		update := ruleUpdate{inputsHash: r.view.InputsHash, pollInterval: r.pollInterval}
		update.EvalContext = tracker.EvalContext{Rules: rules, Excluded: r.set.AuditExcluded}
		for _, invalidation := range invalidations {
			if update.AffectedBy(invalidation) {
				update.invalidations = append(update.invalidations, invalidation)
			}
		}
		// A stream that reads no reference data gets no updates of it, and would keep old objects in memory.
		if slices.ContainsFunc(rules, func(rule tracker.Rule) bool {
			return rule.Needs.Namespace || len(rule.Needs.Inventory)+len(rule.Needs.Lookups) > 0
		}) {
			update.Data = r.feeds.data
		}
		if newRules || len(update.invalidations) > 0 {
			updates[id] = update
		}
	}
	return updates, err
}

// applicable returns the constraints that may have findings on this worker's slices of a stream.
func (r *ruleResolver) applicable(stream *pool.Stream) []*policy.Constraint {
	if !r.evaluated[stream.ID()] {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(r.set.Constraints), func(c *policy.Constraint) bool {
		planned, isPlanned := r.planned[c.Key]
		// It is not known which kinds such a constraint matches, and its stored findings must stay wherever they are.
		mayMatchAny := c.Err != nil || (planned.Blocked && c.MissesGenerated())
		return !isPlanned || (!mayMatchAny && !c.Covers(stream.Resource))
	})
}

// chooseFeeds follows only the feeds, fields and indexes that the constraints on this worker's streams read.
func (r *ruleResolver) chooseFeeds() {
	wanted := map[object.Kind]*pool.Stream{}
	var audited, inventory []object.Resource
	for id, stream := range r.streams {
		if r.evaluated[id] {
			audited = append(audited, stream.Resource)
		}
		for _, c := range r.applicable(stream) {
			for _, kind := range r.planned[c.Key].Kinds(stream.Namespaced) {
				if input := r.view.Plan.Stream(kind.String()); input != nil {
					wanted[kind] = input
					inventory = append(inventory, input.Resource)
				}
			}
		}
	}
	masks := map[object.Kind]feedMasks{}
	for resource, mask := range audit.InventoryMasks(r.set.Constraints, audited, inventory) {
		masks[resource.Kind] = feedMasks{inventory: mask, lookups: audit.LookupMask(r.set.Constraints, resource)}
	}
	r.feeds.follow(r.view.Incarnation, wanted, masks, r.set.SyncExcluded)
	r.feeds.data = r.feeds.data.WithIndexes(r.set.Constraints, audited)
}

func (r *ruleResolver) rulesFor(stream *pool.Stream) []tracker.Rule {
	var rules []tracker.Rule
	for _, c := range r.applicable(stream) {
		rule, planned := tracker.Rule{Constraint: c}, r.planned[c.Key]
		if len(planned.Inventory) > 0 {
			rule.InventoryID = fmt.Sprint(planned.Inventory, r.set.SyncExcluded)
		}
		if c.Err != nil || planned.Blocked {
			rule.Hold = tracker.Blocked
		}
		for _, kind := range planned.Kinds(stream.Namespaced) {
			rule.Hold = max(rule.Hold, r.feeds.hold(kind))
		}
		rules = append(rules, rule)
	}
	return rules
}
