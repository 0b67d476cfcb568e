package publish

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/kube/writer"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

const (
	// coverageReport is the name of the cluster-scoped Report that lists the gaps.
	coverageReport = writer.Manager + "-coverage"
	// A namespace whose Reports could not be written is read again after these waits.
	firstReportRetry, lastReportRetry = time.Second, 30 * time.Second
)

// reports is the duty that keeps each namespace's Reports. The empty namespace stands for the cluster.
type reports struct {
	*Tenure
	running *sync.WaitGroup
	// namespaced and clustered are nil until the cluster serves both.
	namespaced, clustered *ownObjects
	journal               follower
	// kinds holds those that may have findings in each namespace.
	kinds map[string]map[schema.GroupKind]bool
	due   map[string]retry
}

// retry says since when a namespace is due, and when to try it. The earliest goes first.
type retry struct {
	failures  int
	since, at time.Time
}

func newReports(t *Tenure, running *sync.WaitGroup) *reports {
	return &reports{Tenure: t, running: running, kinds: map[string]map[schema.GroupKind]bool{}, due: map[string]retry{}}
}

// perform keeps one rule: a Report may be missing or short only while the coverage Report says why.
func (p *reports) perform(ctx context.Context, r *round) error {
	if !p.follow(ctx, r) || r.overall.pending {
		return nil
	}
	if gaps := p.gaps(r); len(gaps) > 0 && !p.storeCoverage(ctx, gaps) {
		return nil
	}
	if !r.overall.sealed || !r.overall.examined {
		return nil
	}
	if err := p.noticeChanges(ctx, r); err != nil {
		return err
	}
	if err := p.updateDue(ctx, r); err != nil {
		return err
	}
	if len(p.due) == 0 {
		p.storeCoverage(ctx, r.overall.gaps)
	}
	return nil
}

// gaps adds to the audit's that the Reports lag behind it.
func (p *reports) gaps(r *round) []finding.Problem {
	for _, due := range p.due {
		if time.Since(due.since) > patience {
			return append(slices.Clone(r.overall.gaps), finding.Gap(finding.WriteFailed, finding.Component("Reports"), "some are missing or out of date; see shardkeeper status, and --write-qps"))
		}
	}
	return r.overall.gaps
}

func (p *reports) storeCoverage(ctx context.Context, gaps []finding.Problem) bool {
	return p.store(ctx, object.Key{Name: coverageReport}, "", gapEntries(gaps), p.clustered.in(""))
}

func (p *reports) updateDue(ctx context.Context, r *round) error {
	began := time.Now()
	for _, namespace := range slices.SortedFunc(maps.Keys(p.due), func(a, b string) int { return p.due[a].at.Compare(p.due[b].at) }) {
		due := p.due[namespace]
		if due.at.After(began) || p.outdated(r, began) {
			break
		}
		done, err := p.update(ctx, r, namespace)
		if err != nil {
			return err
		}
		if delete(p.due, namespace); !done {
			due.failures++
			due.at = time.Now().Add(loop.Backoff(due.failures, firstReportRetry, lastReportRetry))
			p.due[namespace] = due
		}
	}
	return nil
}

// follow reports whether the pool's Reports are known.
func (p *reports) follow(ctx context.Context, r *round) bool {
	namespacedKind, clusteredKind := reportKinds(p.config.Reports)
	namespaced, hasNamespaced := r.Catalog.Find(namespacedKind)
	clustered, hasClustered := r.Catalog.Find(clusteredKind)
	if !hasNamespaced || !hasClustered {
		p.notes.set("Reports", finding.Note(finding.NotServed, finding.Component("Reports"), "none are written, since the cluster does not serve %s and %s; install their CRDs", namespacedKind, clusteredKind.Kind))
		if p.namespaced != nil {
			p.namespaced.stop()
			p.clustered.stop()
			p.namespaced, p.clustered = nil, nil
			p.journal.lose()
		}
		return false
	}
	if p.namespaced == nil {
		p.namespaced = followOwn(ctx, p.running, p.config.Cluster, namespaced, reportFields()...)
		p.clustered = followOwn(ctx, p.running, p.config.Cluster, clustered, reportFields()...)
	}
	a, b := p.namespaced.state(), p.clustered.state()
	p.notes.set("Reports", append(unreadable("Reports", a), unreadable("Reports", b)...)...)
	return a.Following && b.Following
}

func (p *reports) noticeChanges(ctx context.Context, r *round) error {
	for _, own := range []*ownObjects{p.namespaced, p.clustered} {
		for key, seen := range own.takeTouched() {
			if key.Name != coverageReport && !p.writer.Expects(p.target(key), seen) {
				p.touch(key.Namespace)
			}
		}
	}
	known, err := p.journal.catchUp(ctx, p.config.Ledger, r, func(change ledger.Change) error {
		p.touch(change.Namespace, change.Kind)
		return nil
	})
	if known {
		return err
	}
	for namespace := range p.kinds {
		p.touch(namespace)
	}
	for _, stream := range r.violated() {
		namespaces, err := p.term.Namespaces(ctx, stream.Kind, "")
		if err != nil {
			p.journal.lose()
			return err
		}
		for _, namespace := range namespaces {
			p.touch(namespace, stream.GroupKind())
		}
	}
	return nil
}

// touch makes a namespace due, without cutting short its wait after a failure.
func (p *reports) touch(namespace string, kinds ...schema.GroupKind) {
	if _, due := p.due[namespace]; !due {
		p.due[namespace] = retry{since: time.Now(), at: time.Now()}
	}
	if p.kinds[namespace] == nil {
		p.kinds[namespace] = map[schema.GroupKind]bool{}
	}
	for _, kind := range kinds {
		p.kinds[namespace][kind] = true
	}
}

func (p *reports) ownIn(namespace string) *ownObjects {
	if namespace == "" {
		return p.clustered
	}
	return p.namespaced
}

func (p *reports) target(key object.Key) writer.Target {
	return writer.Target{Type: writer.Reports, Resource: p.ownIn(key.Namespace).resource, Key: key}
}

// update reports whether a namespace's Reports are as they should be.
func (p *reports) update(ctx context.Context, r *round, namespace string) (bool, error) {
	existing, kept := p.ownIn(namespace).in(namespace), map[string]bool{coverageReport: namespace == ""}
	var spans []span
	for name, found := range existing {
		if name == partName(found.span.from) {
			spans = append(spans, found.span)
		}
	}
	parts := newDivider(spans, partBytes, func(from string, entries []entry) bool {
		kept[partName(from)] = len(entries) > 0
		return p.store(ctx, object.Key{Namespace: namespace, Name: partName(from)}, from, entries, existing)
	})
	results, err := p.read(ctx, r, namespace, parts.add)
	if err != nil || !parts.finish() {
		return false, err
	}
	done := true
	for name := range existing {
		if _, dealt := kept[name]; !dealt && isPartName(name) {
			done = p.store(ctx, object.Key{Namespace: namespace, Name: name}, "", nil, existing) && done
		}
	}
	if done {
		p.writer.Forget(writer.Reports, func(target writer.Target) bool { return target.Namespace == namespace && !kept[target.Name] })
		if results == 0 {
			delete(p.kinds, namespace)
		}
	}
	return done, nil
}

// read calls add with each result in a namespace, in the order of their places, and counts them.
func (p *reports) read(ctx context.Context, r *round, namespace string, add func(entry)) (results int, err error) {
	kinds := map[string]schema.GroupKind{}
	for _, stream := range r.audited {
		if kind := stream.GroupKind(); p.kinds[namespace][kind] && stream.Namespaced == (namespace != "") {
			kinds[kind.String()] = kind
		}
	}
	for _, name := range slices.Sorted(maps.Keys(kinds)) {
		selection := ledger.Selection{Incarnation: r.View.Incarnation, Kind: kinds[name], Namespace: namespace, Expect: ledger.Everything}
		err := p.config.Ledger.Findings(ctx, selection, func(stored ledger.Stored) bool {
			if c := r.byKey[stored.Constraint]; c != nil {
				for i, id := range identify(c.String(), stored.Findings) {
					add(resultOf(c, stored.Findings[i], id).at(fmt.Sprintf("%s\x00%s\x00%08d", name, stored.Position, i)))
				}
				results += len(stored.Findings)
			}
			return true
		})
		if err != nil {
			return 0, err
		}
	}
	return results, nil
}

// store writes one Report, or removes it if it has no entries.
func (p *reports) store(ctx context.Context, key object.Key, from string, entries []entry, existing map[string]ownObject) bool {
	if len(entries) == 0 {
		return p.writer.Remove(ctx, p.target(key), existing[key.Name].Seen)
	}
	return p.writer.Ensure(ctx, reportGoal(p.target(key), from, entries), existing[key.Name].Seen)
}
