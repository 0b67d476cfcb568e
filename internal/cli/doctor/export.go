package doctor

import (
	"cmp"
	"context"

	"github.com/shardkeeper/shardkeeper/internal/export"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

func (e *checker) exports() bool { return e.Audit && e.Publishing.Export.Enabled }

func (e *checker) connectionKey() object.Key {
	return object.Key{Namespace: cmp.Or(e.Policy.GatekeeperNamespace, policy.DefaultNamespace), Name: e.Publishing.Export.Connection}
}

func (e *checker) exportPermissions() []permission {
	if !e.exports() {
		return nil
	}
	return []permission{watchPermission(export.Connections(), e.connectionKey().Namespace, "for --enable-violation-export")}
}

// checkExport does not try the folder, which is in the coordinators' Pods. A running pool reports a failure to write there.
func (e *checker) checkExport(ctx context.Context) {
	if !e.exports() {
		return
	}
	const fix = "correct what is named; until then nothing is exported"
	key := e.connectionKey()
	subject := "Connection " + key.String()
	if _, served := e.catalog.Find(export.Connections().Kind); !served && e.Publishing.ManageCRDs {
		e.report(Result{Warning, subject, "it does not exist yet", "create it once the leader has installed its CRD"})
		return
	} else if !served {
		e.report(Result{Fault, subject, export.ErrNotServed.Error(), fix})
		return
	}
	connection, err := e.Cluster.Get(ctx, export.Connections(), key)
	if err != nil {
		e.report(Result{Unchecked, subject, err.Error(), "run doctor as someone who may list Connections"})
	} else if disk, err := e.Publishing.Export.Resolve(key.Namespace, connection); err != nil {
		e.report(Result{Fault, subject, err.Error(), fix})
	} else {
		e.ok(subject, "it is valid, and the leader must be able to write to %s", disk.Folder())
	}
}
