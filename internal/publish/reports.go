package publish

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/kube/writer"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

// The backoff for a namespace whose Reports could not be written.
const initialReportBackoff, maxReportBackoff = time.Second, 30 * time.Second

// reportReconciler writes the Reports of each namespace. The empty namespace stands for cluster-scoped objects.
type reportReconciler struct {
	*TermPublisher
	// namespaced and clustered are nil unless the cluster serves both kinds.
	namespaced, clustered *ownedCache
	journal               journalCursor
	// kinds holds, for each namespace, the kinds that may have findings there.
	kinds map[string]map[schema.GroupKind]bool
	// queue holds the namespaces whose Reports may be out of date.
	queue map[string]queuedNamespace
	// closed holds the namespaces that have findings, but take no new Report because they are terminating or gone.
	// Their results go into the ClusterReports. A namespace can stay terminating for long, with its Pods running.
	closed map[string]bool
	old    *oldReports
	// triage is what the queue was last filled under, and nextExpiry is when the first of its Exemptions ends.
	triage     pool.Triage
	nextExpiry time.Time
}

type queuedNamespace struct {
	failures          int
	queuedAt, retryAt time.Time
	// err is the API server's answer to the last failed write, if that is worth reporting.
	err error
}

func newReportReconciler(p *TermPublisher) *reportReconciler {
	return &reportReconciler{
		TermPublisher: p, kinds: map[string]map[schema.GroupKind]bool{}, queue: map[string]queuedNamespace{},
		closed: map[string]bool{}, old: newOldReports(p),
	}
}

// reconcile lets a Report be missing or incomplete only while the coverage Report says why. So it adds gaps to that
// Report before it writes the others, and removes them only once the queue is empty.
func (p *reportReconciler) reconcile(ctx context.Context, r *round) error {
	if err := p.old.reconcile(ctx, r); err != nil {
		return err
	}
	if !p.ensureCaches(ctx, r) || r.overall.pending {
		return nil
	}
	if err := p.followTriage(ctx, r); err != nil {
		return err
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
		p.storeCoverage(ctx, p.gaps(r))
	}
	p.old.deleteReplaced(ctx, r, func(namespace string) bool {
		_, queued := p.queue[namespace]
		return !queued
	})
	return nil
}

// followTriage queues every namespace once a severity, an owner or an exemption may have changed.
func (p *reportReconciler) followTriage(ctx context.Context, r *round) error {
	triage, err := p.config.Policies.Triage(ctx, r.View)
	if err != nil {
		return err
	}
	nextExpiry := triage.NextExpiry(time.Now())
	if triage.Snapshot != p.triage.Snapshot || !nextExpiry.Equal(p.nextExpiry) {
		for namespace := range p.kinds {
			p.enqueue(namespace)
		}
	}
	p.triage, p.nextExpiry = triage, nextExpiry
	return nil
}

func (p *reportReconciler) processQueue(ctx context.Context, r *round) error {
	began := time.Now()
	earliestFirst := func(a, b string) int { return p.queue[a].retryAt.Compare(p.queue[b].retryAt) }
	for _, namespace := range slices.SortedFunc(maps.Keys(p.queue), earliestFirst) {
		queued := p.queue[namespace]
		if queued.retryAt.After(began) || p.shouldYield(r, began) {
			break
		}
		done, err := p.update(ctx, r, namespace)
		if err != nil {
			return err
		}
		inNamespace := func(t writer.Target) bool { return t == p.target(object.Key{Namespace: namespace, Name: t.Name}) }
		if !done {
			queued.err = p.writer.Failure(inNamespace)
		}
		switch {
		case done:
			delete(p.queue, namespace)
			if p.closed[namespace] {
				delete(p.closed, namespace)
				p.enqueue("")
			}
		case writer.IsNamespaceClosed(queued.err):
			delete(p.queue, namespace)
			p.writer.Forget(writer.Reports, inNamespace)
			p.closed[namespace] = true
			p.enqueue("")
		default:
			queued.failures++
			queued.retryAt = time.Now().Add(loop.Backoff(queued.failures, initialReportBackoff, maxReportBackoff))
			p.queue[namespace] = queued
		}
	}
	return nil
}

// ensureCaches starts or stops the caches as the Report CRDs come and go, and reports whether they are current.
func (p *reportReconciler) ensureCaches(ctx context.Context, r *round) bool {
	namespacedKind, clusteredKind := reportKinds(p.config.Reports)
	namespaced, hasNamespaced := r.Catalog.Find(namespacedKind)
	clustered, hasClustered := r.Catalog.Find(clusteredKind)
	if !hasNamespaced || !hasClustered {
		p.notes.set("Reports", finding.Note(finding.NotServed, finding.Component("Reports"),
			"none are written, since the cluster does not serve %s and %s; install their CRDs", namespacedKind, clusteredKind.Kind))
		if p.namespaced != nil {
			p.namespaced.stop()
			p.clustered.stop()
			p.namespaced, p.clustered = nil, nil
			p.journal.reset()
		}
		return false
	}
	if p.namespaced == nil {
		p.namespaced = p.newOwnedCache(ctx, namespaced, reportFields()...)
		p.clustered = p.newOwnedCache(ctx, clustered, reportFields()...)
	}
	return p.synced("Reports", p.namespaced, p.clustered)
}

// enqueueChanges queues each namespace in which findings have changed, or in which someone else has changed a Report.
func (p *reportReconciler) enqueueChanges(ctx context.Context, r *round) error {
	for _, cache := range []*ownedCache{p.namespaced, p.clustered} {
		for key, observed := range cache.takeChanged() {
			if key.Name != coverageReport && !p.writer.Unchanged(p.target(key), observed) {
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
		namespaces, err := p.term.Namespaces(ctx, stream.GroupKind())
		if err != nil {
			p.journal.reset()
			return err
		}
		for _, namespace := range namespaces {
			p.enqueue(namespace, stream.GroupKind())
		}
	}
	// The ClusterReports go last, when it is known which namespaces are closed. Otherwise they would drop those results for a while.
	if queued, found := p.queue[""]; found {
		queued.retryAt = time.Now()
		p.queue[""] = queued
	}
	return nil
}

// enqueue queues a namespace. If it is queued already, its backoff stays.
func (p *reportReconciler) enqueue(namespace string, kinds ...schema.GroupKind) {
	if _, queued := p.queue[namespace]; !queued {
		p.queue[namespace] = queuedNamespace{queuedAt: time.Now(), retryAt: time.Now()}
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

// update rewrites a namespace's Reports, and reports whether all of them are now up to date.
func (p *reportReconciler) update(ctx context.Context, r *round, namespace string) (bool, error) {
	existing := p.cacheFor(namespace).in(namespace)
	// kept holds each Report that has been handled, and whether it should exist.
	kept := map[string]bool{coverageReport: namespace == ""}
	var spans []span
	for name, found := range existing {
		if name == partName(found.span.from) {
			spans = append(spans, found.span)
		}
	}
	splitter := newReportSplitter(spans, partBytes, func(from string, entries []entry) bool {
		kept[partName(from)] = len(entries) > 0
		return p.store(ctx, object.Key{Namespace: namespace, Name: partName(from)}, from, entries, existing)
	})
	results, err := p.read(ctx, r, namespace, splitter.add)
	if err == nil && namespace == "" {
		err = p.readClosed(ctx, r, splitter.add)
	}
	if err != nil || !splitter.finish() {
		return false, err
	}
	done := true
	for name := range existing {
		if _, handled := kept[name]; !handled && isPartName(name) {
			done = p.store(ctx, object.Key{Namespace: namespace, Name: name}, "", nil, existing) && done
		}
	}
	if done {
		p.writer.Forget(writer.Reports, func(t writer.Target) bool {
			return t == p.target(object.Key{Namespace: namespace, Name: t.Name}) && !kept[t.Name]
		})
		if results == 0 {
			delete(p.kinds, namespace)
		}
	}
	return done, nil
}

// read calls add with each result in a namespace, ordered by sort key, and counts them.
func (p *reportReconciler) read(ctx context.Context, r *round, namespace string, add func(entry)) (results int, err error) {
	kinds := map[string]schema.GroupKind{}
	for _, stream := range r.audited {
		if kind := stream.GroupKind(); p.kinds[namespace][kind] && stream.Namespaced == (namespace != "") {
			kinds[kind.String()] = kind
		}
	}
	for _, name := range slices.Sorted(maps.Keys(kinds)) {
		err := p.eachRecord(ctx, r, kinds[name], namespace, func(c *constraint, record ledger.StoredRecord) {
			for i, id := range findingIDs(c.String(), record.Findings) {
				found := record.Findings[i]
				found.Constraint = c.Constraint
				p.triage.Apply(&found, time.Now())
				add(resultOf(found, id).at(fmt.Sprintf("%s\x00%s\x00%08d", name, record.Position, i)))
			}
			results += len(record.Findings)
		})
		if err != nil {
			return 0, err
		}
	}
	return results, nil
}

// readClosed calls add with the results of the closed namespaces. Their sort keys follow those of every kind.
func (p *reportReconciler) readClosed(ctx context.Context, r *round, add func(entry)) error {
	for _, namespace := range slices.Sorted(maps.Keys(p.closed)) {
		_, err := p.read(ctx, r, namespace, func(e entry) {
			e.sortKey = "~" + namespace + "\x00" + e.sortKey
			add(e)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// store writes one Report, or deletes it if it has no entries. It reports whether that is done.
func (p *reportReconciler) store(ctx context.Context, key object.Key, from string, entries []entry, existing map[string]ownedObject) bool {
	if len(entries) == 0 {
		return p.writer.Delete(ctx, p.target(key), existing[key.Name].Observed)
	}
	return p.writer.Ensure(ctx, desiredReport(p.target(key), from, entries), existing[key.Name].Observed)
}
