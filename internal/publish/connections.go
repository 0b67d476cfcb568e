package publish

import (
	"context"
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/kube"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// NoExport is the message for a user who has set up Gatekeeper's violation export.
const NoExport = "Gatekeeper's export drivers are not supported yet, so no violation is exported; read the API or the log lines instead"

// connectionChecker lists Gatekeeper's Connections once in a term, and adds a note for each, because nothing is exported to it.
type connectionChecker struct {
	*TermPublisher
	done bool
}

func (c *connectionChecker) reconcile(ctx context.Context, r *round) error {
	i := slices.IndexFunc(r.Catalog.Resources, func(resource object.Resource) bool {
		return resource.Preferred && resource.Group == "connection.gatekeeper.sh" && resource.Kind.Kind == "Connection"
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
			notes = append(notes, finding.Note(finding.Unsupported, subject, NoExport))
		}
		return nil
	})
	if kube.IsRefusal(err) {
		c.config.Logger.Info("whether Gatekeeper exports violations, which Shardkeeper cannot, is not known", "error", err)
	} else if err != nil {
		return err
	}
	c.done = true
	c.notes.set("Connections", notes...)
	return nil
}
