package publish

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/shardkeeper/shardkeeper/internal/export"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

// exportRetryInterval is the longest wait after a pass has failed.
const exportRetryInterval = 10 * time.Second

// exporter writes every finding to the Connection each Interval, as one audit run of Gatekeeper would.
//
// The ledger is not read at one moment. So a pass is written in one round, and finished only once a later round shows that the
// policies and the coverage were the same after the read as before it.
type exporter struct {
	*TermPublisher
	due time.Time

	// pass is nil unless it has been written from the round from, until writtenAt, and waits to be finished.
	pass      *export.Pass
	from      *round
	writtenAt time.Time
}

func (e *exporter) reconcile(ctx context.Context, r *round) error {
	disk, err := e.connection.Disk()
	switch {
	case errors.Is(err, export.ErrPending):
		return nil
	case err != nil:
		e.close()
		e.due = time.Time{}
		e.notes.set("export", e.config.Export.Problem(finding.Misconfigured, err))
		return nil
	case e.pass != nil && r.At.After(e.writtenAt):
		err = e.finish(ctx, r, disk)
	case e.pass == nil && !r.At.Before(e.due) && r.overall.sealed && !r.overall.pending:
		err = e.write(ctx, r, disk)
	}
	if err != nil {
		// The note is logged once. An error would be logged as failing, and then as recovered, at each retry.
		e.close()
		e.due = r.At.Add(min(e.config.Interval, exportRetryInterval))
		e.notes.set("export", e.config.Export.Problem(finding.WriteFailed, fmt.Errorf("in %s: %w", disk.Folder(), err)))
	}
	return nil
}

// close discards the pass that waits, if there is one.
func (e *exporter) close() {
	if e.pass != nil {
		e.pass.Discard()
	}
	e.pass, e.from = nil, nil
}

func (e *exporter) write(ctx context.Context, r *round, disk export.Disk) (err error) {
	if e.pass, err = disk.Begin(r.At); err != nil {
		return err
	}
	lines := newLogLines(e.config.Logger, r)
	annotations := map[*constraint]map[string]string{}
	for _, c := range r.constraints {
		annotations[c] = c.document.GetAnnotations()
		delete(annotations[c], corev1.LastAppliedConfigAnnotation)
	}
	// Every audited kind is read, because one may have got its first finding since the round.
	for _, stream := range r.audited {
		err := e.eachRecord(ctx, r, stream.GroupKind(), "", func(c *constraint, record ledger.StoredRecord) {
			for _, f := range record.Findings {
				if lines.mayQuoteSecrets(c, f.Object) {
					f.Message, f.Details = withheldMessage, json.RawMessage("{}")
				}
				e.pass.Write(exportMessage(c, annotations[c], f))
			}
		})
		if err != nil {
			return err
		}
	}
	e.from, e.writtenAt = r, time.Now()
	return nil
}

func exportMessage(c *constraint, annotations map[string]string, f finding.Finding) export.Message {
	kind := c.document.GroupVersionKind()
	return export.Message{
		EventType: violationAudited, Message: truncate(f.Message, messageBytes), Details: f.Details, Stale: f.Stale,
		Group: kind.Group, Version: kind.Version, Kind: c.Kind, Name: c.Name, ConstraintAnnotations: annotations,
		EnforcementAction: f.EnforcementAction, EnforcementActions: f.EnforcementActions,
		ResourceGroup: f.Object.Group, ResourceAPIVersion: f.Object.Version, ResourceKind: f.Object.Kind,
		ResourceNamespace: f.Object.Namespace, ResourceName: f.Object.Name, ResourceLabels: f.Metadata.Labels(),
	}
}

// finish ends the pass that waits, or discards it so that the next round writes another.
func (e *exporter) finish(ctx context.Context, r *round, disk export.Disk) error {
	from, gaps := e.from, e.from.overall.gaps
	if r.View.Incarnation != from.View.Incarnation || r.View.InputsHash != from.View.InputsHash || disk != e.pass.Disk ||
		(len(gaps) == 0 && len(r.overall.gaps) > 0) {
		e.close()
		return nil
	}
	// Coordinators may share a volume.
	if err := e.term.Confirm(ctx); err != nil {
		return err
	}
	pass := e.pass
	e.pass, e.from = nil, nil
	if err := pass.Finish(gapLines(gaps)); err != nil {
		return err
	}
	// A pass is named by its second.
	e.due = from.At.Add(max(e.config.Interval, time.Second))
	if len(gaps) > 0 {
		e.notes.set("export", e.config.Export.Problem(finding.WriteFailed,
			fmt.Errorf("the audit has gaps, so its findings go to a file *.incomplete in %s", disk.Folder())))
		return nil
	}
	e.notes.set("export")
	e.metrics.exported.WithLabelValues().Set(float64(from.At.Unix()))
	return nil
}
