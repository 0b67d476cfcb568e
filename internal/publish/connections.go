package publish

import (
	"context"
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/export"
	"github.com/shardkeeper/shardkeeper/internal/kube"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// connectionChecker runs while the export is off. It lists Gatekeeper's Connections once in a term, and adds a note for each.
type connectionChecker struct {
	*TermPublisher
	done bool
}

func (c *connectionChecker) reconcile(ctx context.Context, r *round) error {
	i := slices.IndexFunc(r.Catalog.Resources, func(resource object.Resource) bool {
		return resource.Preferred && resource.GroupKind() == export.Connections().GroupKind()
	})
	if c.done || i < 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	var notes []finding.Problem
	target := kube.Target{Resource: r.Catalog.Resources[i], Namespace: c.config.GatekeeperNamespace, MetadataOnly: true}
	err := c.config.Cluster.List(ctx, target, func(page []object.Raw) error {
		for _, raw := range page {
			subject := finding.Subject{Type: finding.SubjectObject, Kind: "Connection", Name: raw.Name}
			notes = append(notes, finding.Note(finding.Misconfigured, subject,
				"no violation is exported to it, since --enable-violation-export is not set"))
		}
		return nil
	})
	if kube.IsRefusal(err) {
		c.config.Logger.Info("whether a Connection waits for --enable-violation-export is not known", "error", err)
	} else if err != nil {
		return err
	}
	c.done = true
	c.notes.set("Connections", notes...)
	return nil
}
