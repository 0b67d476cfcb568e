package pool

import (
	"cmp"
	"context"
	"maps"
	"sync"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/policy/engine"
	"github.com/shardkeeper/shardkeeper/internal/policy/triage"
)

// deletedRetention is how long a deleted Namespace still gives owners, so that they are told of the findings that went with it.
const deletedRetention = time.Hour

// Namespaces returns the metadata of the cluster's Namespaces. With an error, it returns the last known ones, or nil.
type Namespaces func(context.Context) (map[object.Key]object.Raw, error)

// PolicyCache holds the published policies, decoded once for each version, and what they say about findings.
// It is safe for concurrent use.
type PolicyCache struct {
	observer   *Observer
	namespaces Namespaces

	mu       sync.Mutex
	digest   string
	policies Policies
	rules    triage.Rules
	// snapshot was made from rules and from seen. It is nil once rules has changed.
	snapshot *triage.Snapshot
	seen     map[object.Key]object.Raw
	// deletedAt holds those of seen that the cluster no longer has.
	deletedAt map[object.Key]time.Time
}

// NewPolicyCache returns a cache that asks for Namespaces only while the policies need them.
func NewPolicyCache(l *ledger.Ledger, namespaces Namespaces) *PolicyCache {
	return &PolicyCache{observer: NewObserver(l, ledger.ReadOptions{Policies: true}), namespaces: namespaces}
}

// Policies returns those of a view, or later ones.
func (c *PolicyCache) Policies(ctx context.Context, view View) (Policies, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	err := c.refresh(ctx, view)
	return c.policies, err
}

func (c *PolicyCache) refresh(ctx context.Context, view View) error {
	if view.PoliciesDigest == c.digest {
		return nil
	}
	latest, err := c.observer.Read(ctx)
	if err != nil || latest.PoliciesDigest == c.digest {
		return err
	}
	policies, err := latest.DecodePolicies()
	if err == nil {
		c.digest, c.policies = latest.PoliciesDigest, policies
		c.rules, c.snapshot = policy.TriageRules(policies.Documents, policies.Options), nil
	}
	return err
}

// Triage is what gives a view's findings their severity, owner and exemption.
type Triage struct {
	// Snapshot is the same pointer for as long as nothing that it depends on has changed.
	*triage.Snapshot
	// Gaps says why owners or exemptions may be wrong.
	Gaps []finding.Problem
}

// Triage returns that of a view, or a later one.
func (c *PolicyCache) Triage(ctx context.Context, view View) (t Triage, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.refresh(ctx, view); err != nil {
		return t, err
	}
	var all map[object.Key]object.Raw
	if c.rules.NeedsNamespaces() {
		if all, err = c.namespaces(ctx); err != nil {
			t.Gaps = []finding.Problem{
				finding.Gap(finding.OutOfDate, object.Namespaces().Subject(), "owners and exemptions may be wrong: %v", err),
			}
		}
		all = c.withDeleted(all, time.Now())
	}
	if c.snapshot == nil || !maps.EqualFunc(all, c.seen, func(a, b object.Raw) bool { return a.Digest == b.Digest }) {
		c.setNamespaces(all)
	}
	t.Snapshot = c.snapshot
	return t, nil
}

// withDeleted adds the Namespaces that were deleted a short while ago.
func (c *PolicyCache) withDeleted(current map[object.Key]object.Raw, now time.Time) map[object.Key]object.Raw {
	all, deletedAt := current, map[object.Key]time.Time{}
	for key, raw := range c.seen {
		if _, exists := current[key]; exists {
			continue
		}
		if at := cmp.Or(c.deletedAt[key], now); now.Sub(at) < deletedRetention {
			if len(deletedAt) == 0 {
				all = maps.Collect(maps.All(current))
			}
			all[key], deletedAt[key] = raw, at
		}
	}
	c.deletedAt = deletedAt
	return all
}

// setNamespaces keeps the snapshot if no label and no owner has changed.
func (c *PolicyCache) setNamespaces(all map[object.Key]object.Raw) {
	next := &triage.Snapshot{Rules: c.rules, Namespaces: make(map[string]*triage.Namespace, len(all))}
	for key, raw := range all {
		if c.snapshot != nil && c.seen[key].Digest == raw.Digest {
			next.Namespaces[key.Name] = c.snapshot.Namespaces[key.Name]
		} else if decoded, err := raw.Decode(); err == nil {
			next.Namespaces[key.Name] = c.rules.NamespaceOf(engine.NewNamespace(decoded))
		}
	}
	same := func(a, b *triage.Namespace) bool {
		return a == b || (a != nil && b != nil && a.Owner == b.Owner && maps.Equal(a.Labels, b.Labels))
	}
	if c.seen = all; c.snapshot == nil || !maps.EqualFunc(next.Namespaces, c.snapshot.Namespaces, same) {
		c.snapshot = next
	}
}
