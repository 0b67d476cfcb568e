package publish

import (
	"context"

	"github.com/shardkeeper/shardkeeper/internal/kube"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// NoExport is what is said to those who have set up Gatekeeper's export.
const NoExport = "Gatekeeper's export drivers are not supported yet, so no violation is exported; read the API or the log lines instead"

// connectionChecker is the duty that says, once, that Gatekeeper's export is set up in vain.
type connectionChecker struct {
	*TermPublisher
	done bool
}

func (c *connectionChecker) reconcile(ctx context.Context, r *round) error {
	for _, resource := range r.Catalog.Resources {
		if c.done || !resource.Preferred || resource.Group != "connection.gatekeeper.sh" || resource.Kind.Kind != "Connection" {
			continue
		}
		ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
		defer cancel()
		var notes []finding.Problem
		target := kube.Target{Resource: resource, Namespace: c.config.GatekeeperNamespace, MetadataOnly: true}
		err := c.config.Cluster.List(ctx, target, func(page []object.Raw) error {
			for _, raw := range page {
				notes = append(notes, finding.Note(finding.Unsupported, finding.Subject{Type: finding.SubjectObject, Kind: "Connection", Name: raw.Name}, NoExport))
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
	}
	return nil
}
