package worker

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/audit"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// ruleUpdate is what the slices of one stream need to know.
type ruleUpdate struct {
	audit.EvalContext
	// touches says how the World differs from that of the last briefing.
	touches  []audit.Invalidation
	basis    string
	interval time.Duration
}

// ruleResolver turns the plan and the feeds into briefings. It belongs to one goroutine.
type ruleResolver struct {
	compiler *policy.Compiler
	digest   string
	set      *policy.Set
	interval time.Duration
	inputs   *referenceFeeds

	view     pool.View
	streams  map[string]*pool.Stream
	planned  map[string]pool.Constraint
	problems []finding.Problem
	// rules is nil when it must be worked out again.
	rules map[string][]audit.Rule
}

func newRuleResolver(l *ledger.Ledger, compiler *policy.Compiler) *ruleResolver {
	return &ruleResolver{compiler: compiler, set: &policy.Set{}, inputs: newReferenceFeeds(l)}
}

// compile tries in a child process only what a leader of the same build has not tried.
func (b *ruleResolver) compile(ctx context.Context, view pool.View) error {
	if view.PoliciesDigest == b.digest {
		return nil
	}
	policies, err := view.DecodePolicies()
	if err != nil {
		return err
	}
	set, err := b.compiler.CompileWith(ctx, policies.Documents, policies.Options, policy.TrialOptions{Known: policies.Trials})
	if err == nil {
		b.digest, b.set, b.interval = view.PoliciesDigest, set, policies.Interval
	}
	return err
}

// adopt takes a new plan, of which the worker owns some slices.
func (b *ruleResolver) adopt(ctx context.Context, view pool.View, owned []pool.Slice) error {
	if err := b.compile(ctx, view); err != nil {
		return err
	}
	b.view, b.rules, b.problems = view, nil, nil
	b.streams, b.planned = map[string]*pool.Stream{}, map[string]pool.Constraint{}
	for _, slice := range owned {
		b.streams[slice.Stream.ID()] = slice.Stream
	}
	compiled := map[string]bool{}
	for _, c := range b.set.Constraints {
		compiled[c.Key] = c.Err == nil
	}
	for _, c := range view.Plan.Constraints {
		if b.planned[c.Key] = c; !c.Blocked && !compiled[c.Key] {
			b.problems = append(b.problems, finding.Gap(finding.NotEvaluated, c.Subject(), "not evaluated: the leader can compile it and a worker cannot; do they run the same release?"))
		}
	}
	return nil
}

// poll follows the feeds, and returns a briefing for each stream that has news. It
// does so after an error too, since some feeds may have moved.
func (b *ruleResolver) poll(ctx context.Context, stamps map[string]string) (map[string]ruleUpdate, error) {
	if b.rules == nil {
		b.chooseInputs()
	}
	touches, loaded, err := b.inputs.poll(ctx, stamps)
	reruled := b.rules == nil || loaded
	if reruled {
		b.rules = map[string][]audit.Rule{}
		for id, stream := range b.streams {
			b.rules[id] = b.rulesFor(stream)
		}
	}
	briefings := map[string]ruleUpdate{}
	for id, rules := range b.rules {
		news := ruleUpdate{EvalContext: audit.EvalContext{Rules: rules, Excluded: b.set.AuditExcluded}, basis: b.view.InputsHash, interval: b.interval}
		for _, touch := range touches {
			if news.AffectedBy(touch) {
				news.touches = append(news.touches, touch)
			}
		}
		// A World that is not read would only keep old objects in memory.
		if slices.ContainsFunc(rules, func(r audit.Rule) bool { return r.Needs.Namespace || len(r.Needs.Inventory) > 0 }) {
			news.Data = b.inputs.world
		}
		if reruled || len(news.touches) > 0 {
			briefings[id] = news
		}
	}
	return briefings, err
}

// applicable returns the constraints that may have findings on a stream.
func (b *ruleResolver) applicable(stream *pool.Stream) []*policy.Constraint {
	return slices.DeleteFunc(slices.Clone(b.set.Constraints), func(c *policy.Constraint) bool {
		planned, isPlanned := b.planned[c.Key]
		anywhere := c.Err != nil || (planned.Blocked && c.MissesGenerated())
		return !stream.Audited || !isPlanned || (!anywhere && !c.Covers(stream.Resource))
	})
}

// chooseInputs asks for no more of the World than this worker's streams read.
func (b *ruleResolver) chooseInputs() {
	feeds := map[object.Kind]*pool.Stream{}
	var audited, inventory []object.Resource
	for _, stream := range b.streams {
		if stream.Audited {
			audited = append(audited, stream.Resource)
		}
		for _, c := range b.applicable(stream) {
			for _, kind := range b.planned[c.Key].Kinds(stream.Namespaced) {
				if input := b.view.Plan.Stream(kind.String()); input != nil {
					feeds[kind], inventory = input, append(inventory, input.Resource)
				}
			}
		}
	}
	b.inputs.want(b.view, feeds, audit.InventoryMasks(b.set.Constraints, audited, inventory), b.set.SyncExcluded)
	b.inputs.world = b.inputs.world.WithIndexes(b.set.Constraints, audited)
}

func (b *ruleResolver) rulesFor(stream *pool.Stream) []audit.Rule {
	var rules []audit.Rule
	for _, c := range b.applicable(stream) {
		rule, planned := audit.Rule{Constraint: c}, b.planned[c.Key]
		if len(planned.Inventory) > 0 {
			rule.Inputs = fmt.Sprint(planned.Inventory, b.set.SyncExcluded)
		}
		if c.Err != nil || planned.Blocked {
			rule.Hold = audit.Blocked
		}
		for _, kind := range planned.Kinds(stream.Namespaced) {
			rule.Hold = max(rule.Hold, b.inputs.hold(kind))
		}
		rules = append(rules, rule)
	}
	return rules
}
