package publish

import (
	"context"
	"maps"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/kube"
	"github.com/shardkeeper/shardkeeper/internal/kube/writer"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// oldReports finds the Reports that were written under another value of --reports. Nothing updates them, so they would
// show fixed findings for ever.
//
// A pool that writes Reports deletes them. One that writes none only names them, because it may be running beside the pool
// that does, as on an operator's laptop.
type oldReports struct {
	*TermPublisher
	byKind map[object.Kind]*oldReportList
}

// oldReportList is what is left of one kind. It is listed once in a term, and again only while something is left.
type oldReportList struct {
	listedAt time.Time
	err      error
	left     map[writer.Target]writer.Observed
	// settled means that a list has shown nothing to do.
	settled bool
}

func newOldReports(p *TermPublisher) *oldReports {
	return &oldReports{TermPublisher: p, byKind: map[object.Kind]*oldReportList{}}
}

func (o *oldReports) deletes() bool { return o.config.Reports != NoReports }

// reconcile lists the old Reports when that is due, and reports what is left.
func (o *oldReports) reconcile(ctx context.Context, r *round) error {
	var notes []finding.Problem
	for _, kind := range o.config.UnusedReportKinds() {
		resource, served := r.Catalog.Find(kind)
		if !served {
			delete(o.byKind, kind)
			continue
		}
		list := o.byKind[kind]
		if list == nil || (!list.settled && time.Since(list.listedAt) > ownedPollInterval) {
			list = o.list(ctx, resource)
			o.byKind[kind] = list
		}
		note := func(format string, args ...any) {
			notes = append(notes, finding.Note(finding.WriteFailed, resource.Subject(), format, args...))
		}
		switch {
		case o.deletes() && list.err != nil:
			note("any of an earlier --reports cannot be deleted: %v", list.err)
		case len(list.left) == 0:
		case o.deletes():
			note("those of an earlier --reports are out of date, and are deleted once their replacements are written")
		default:
			note("this pool does not update Shardkeeper's, since --reports is none; unless another pool does, run: "+
				"kubectl delete %s --all-namespaces -l %s=%s", resource.Name(), writer.OwnerLabel, writer.Manager)
		}
	}
	o.notes.set("old Reports", notes...)
	return nil
}

func (o *oldReports) list(ctx context.Context, resource object.Resource) *oldReportList {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	target := kube.OwnedObjects(resource)
	target.MetadataOnly = true
	list := &oldReportList{listedAt: time.Now(), left: map[writer.Target]writer.Observed{}}
	list.err = o.config.Cluster.List(ctx, target, func(page []object.Raw) error {
		for _, raw := range page {
			if isPartName(raw.Name) || (raw.Key == object.Key{Name: coverageReport}) {
				list.left[writer.Target{Type: writer.Reports, Resource: resource, Key: raw.Key}] = writer.Observe(raw.Body)
			}
		}
		return nil
	})
	list.settled = len(list.left) == 0 && (list.err == nil || (!o.deletes() && kube.IsRefusal(list.err)))
	o.writer.Forget(writer.Reports, func(t writer.Target) bool { return t.Resource == resource })
	return list
}

// deleteReplaced deletes the old Reports of the namespaces whose new ones are up to date.
func (o *oldReports) deleteReplaced(ctx context.Context, r *round, replaced func(namespace string) bool) {
	began := time.Now()
	for _, list := range o.byKind {
		maps.DeleteFunc(list.left, func(target writer.Target, observed writer.Observed) bool {
			return replaced(target.Namespace) && !o.shouldYield(r, began) && o.writer.Delete(ctx, target, observed)
		})
	}
}
