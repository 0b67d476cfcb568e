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

// reportReconciler is the duty that keeps each namespace's Reports. The empty namespace stands for the cluster.
type reportReconciler struct {
	*TermPublisher
	running *sync.WaitGroup
	// namespaced and clustered are nil until the cluster serves both.
	namespaced, clustered *ownedCache
	journal               journalCursor
	// kinds holds those that may have findings in each namespace.
	kinds map[string]map[schema.GroupKind]bool
	queue map[string]queuedNamespace
}

// queuedNamespace says since when a namespace is due, and when to try it. The earliest goes first.
type queuedNamespace struct {
	failures  int
	since, at time.Time
}

func newReportReconciler(t *TermPublisher, running *sync.WaitGroup) *reportReconciler {
	return &reportReconciler{TermPublisher: t, running: running, kinds: map[string]map[schema.GroupKind]bool{}, queue: map[string]queuedNamespace{}}
}

// reconcile keeps one rule: a Report may be missing or short only while the coverage Report says why.
func (p *reportReconciler) reconcile(ctx context.Context, r *round) error {
	if !p.ensureCaches(ctx, r) || r.overall.pending {
		return nil
	}
	if gaps := p.gaps(r); len(gaps) > 0 && !p.storeCoverage(ctx, gaps) {
		return nil
	}
	if !r.overall.sealed || !r.overall.examined {
		return nil
	}
	if err := p.enqueueChanges(ctx, r); err != nil {
		return err
	}
	if err := p.processQueue(ctx, r); err != nil {
		return err
	}
	if len(p.queue) == 0 {
		p.storeCoverage(ctx, r.overall.gaps)
	}
	return nil
}

// gaps adds to the audit's that the Reports lag behind it.
func (p *reportReconciler) gaps(r *round) []finding.Problem {
	for _, due := range p.queue {
		if time.Since(due.since) > gapGracePeriod {
			return append(slices.Clone(r.overall.gaps), finding.Gap(finding.WriteFailed, finding.Component("Reports"), "some are missing or out of date; see shardkeeper status, and --write-qps"))
		}
	}
	return r.overall.gaps
}

func (p *reportReconciler) storeCoverage(ctx context.Context, gaps []finding.Problem) bool {
	return p.store(ctx, object.Key{Name: coverageReport}, "", gapEntries(gaps), p.clustered.in(""))
}

func (p *reportReconciler) processQueue(ctx context.Context, r *round) error {
	began := time.Now()
	for _, namespace := range slices.SortedFunc(maps.Keys(p.queue), func(a, b string) int { return p.queue[a].at.Compare(p.queue[b].at) }) {
		due := p.queue[namespace]
		if due.at.After(began) || p.shouldYield(r, began) {
			break
		}
		done, err := p.update(ctx, r, namespace)
		if err != nil {
			return err
		}
		if delete(p.queue, namespace); !done {
			due.failures++
			due.at = time.Now().Add(loop.Backoff(due.failures, firstReportRetry, lastReportRetry))
			p.queue[namespace] = due
		}
	}
	return nil
}

// ensureCaches reports whether the pool's Reports are known.
func (p *reportReconciler) ensureCaches(ctx context.Context, r *round) bool {
	namespacedKind, clusteredKind := reportKinds(p.config.Reports)
	namespaced, hasNamespaced := r.Catalog.Find(namespacedKind)
	clustered, hasClustered := r.Catalog.Find(clusteredKind)
	if !hasNamespaced || !hasClustered {
		p.notes.set("Reports", finding.Note(finding.NotServed, finding.Component("Reports"), "none are written, since the cluster does not serve %s and %s; install their CRDs", namespacedKind, clusteredKind.Kind))
		if p.namespaced != nil {
			p.namespaced.stop()
			p.clustered.stop()
			p.namespaced, p.clustered = nil, nil
			p.journal.reset()
		}
		return false
	}
	if p.namespaced == nil {
		p.namespaced = newOwnedCache(ctx, p.running, p.config.Cluster, namespaced, reportFields()...)
		p.clustered = newOwnedCache(ctx, p.running, p.config.Cluster, clustered, reportFields()...)
	}
	a, b := p.namespaced.state(), p.clustered.state()
	p.notes.set("Reports", append(unreadable("Reports", a), unreadable("Reports", b)...)...)
	return a.Synced && b.Synced
}

func (p *reportReconciler) enqueueChanges(ctx context.Context, r *round) error {
	for _, own := range []*ownedCache{p.namespaced, p.clustered} {
		for key, seen := range own.takeChanged() {
			if key.Name != coverageReport && !p.writer.Unchanged(p.target(key), seen) {
				p.enqueue(key.Namespace)
			}
		}
	}
	known, err := p.journal.catchUp(ctx, p.config.Ledger, r, func(change ledger.Change) error {
		p.enqueue(change.Namespace, change.Kind)
		return nil
	})
	if known {
		return err
	}
	for namespace := range p.kinds {
		p.enqueue(namespace)
	}
	for _, stream := range r.violated() {
		namespaces, err := p.term.Namespaces(ctx, stream.Kind, "")
		if err != nil {
			p.journal.reset()
			return err
		}
		for _, namespace := range namespaces {
			p.enqueue(namespace, stream.GroupKind())
		}
	}
	return nil
}

// enqueue makes a namespace due, without cutting short its wait after a failure.
func (p *reportReconciler) enqueue(namespace string, kinds ...schema.GroupKind) {
	if _, due := p.queue[namespace]; !due {
		p.queue[namespace] = queuedNamespace{since: time.Now(), at: time.Now()}
	}
	if p.kinds[namespace] == nil {
		p.kinds[namespace] = map[schema.GroupKind]bool{}
	}
	for _, kind := range kinds {
		p.kinds[namespace][kind] = true
	}
}

func (p *reportReconciler) cacheFor(namespace string) *ownedCache {
	if namespace == "" {
		return p.clustered
	}
	return p.namespaced
}

func (p *reportReconciler) target(key object.Key) writer.Target {
	return writer.Target{Type: writer.Reports, Resource: p.cacheFor(key.Namespace).resource, Key: key}
}

// update reports whether a namespace's Reports are as they should be.
func (p *reportReconciler) update(ctx context.Context, r *round, namespace string) (bool, error) {
	existing, kept := p.cacheFor(namespace).in(namespace), map[string]bool{coverageReport: namespace == ""}
	var spans []span
	for name, found := range existing {
		if name == partName(found.span.from) {
			spans = append(spans, found.span)
		}
	}
	parts := newReportSplitter(spans, partBytes, func(from string, entries []entry) bool {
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
func (p *reportReconciler) read(ctx context.Context, r *round, namespace string, add func(entry)) (results int, err error) {
	kinds := map[string]schema.GroupKind{}
	for _, stream := range r.audited {
		if kind := stream.GroupKind(); p.kinds[namespace][kind] && stream.Namespaced == (namespace != "") {
			kinds[kind.String()] = kind
		}
	}
	for _, name := range slices.Sorted(maps.Keys(kinds)) {
		selection := ledger.FindingsQuery{Incarnation: r.View.Incarnation, Kind: kinds[name], Namespace: namespace, PageSize: ledger.MaxPageSize}
		err := p.config.Ledger.Findings(ctx, selection, func(stored ledger.StoredRecord) bool {
			if c := r.byKey[stored.Constraint]; c != nil {
				for i, id := range findingIDs(c.String(), stored.Findings) {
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
func (p *reportReconciler) store(ctx context.Context, key object.Key, from string, entries []entry, existing map[string]ownedObject) bool {
	if len(entries) == 0 {
		return p.writer.Delete(ctx, p.target(key), existing[key.Name].Observed)
	}
	return p.writer.Ensure(ctx, desiredReport(p.target(key), from, entries), existing[key.Name].Observed)
}
