package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/audit"
	"github.com/shardkeeper/shardkeeper/internal/cli/overlay"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

func (a *Audit) checkAgainstCluster() error {
	switch {
	case a.AgainstCluster && len(a.Files) == 0:
		return errors.New("--against-cluster needs the files to lay over it; give -f")
	case a.AgainstCluster && a.Baseline != "":
		return errors.New("--baseline has no use with --against-cluster, where the cluster is the baseline")
	}
	return nil
}

// auditOverlay emits the findings that the files would change in the cluster. Like audit, it returns the coverage so far even
// with an error.
func (r *auditRun) auditOverlay(ctx context.Context) (audit.Coverage, error) {
	defer r.progress.clear()
	content := r.readFiles()
	client, err := r.Connect()
	if err != nil {
		return audit.Coverage{}, err
	}
	catalog, err := r.discover(ctx, client)
	if err != nil {
		return audit.Coverage{}, err
	}
	request := overlay.Request{
		Client: client, Catalog: catalog, Compiler: r.Compiler, Options: r.policies.Options, Excluded: r.policies.Excluded,
		Documents: content.Documents, Namespace: r.Namespace, PoliciesInCluster: len(r.policies.Paths) == 0,
		Policies: r.readClusterPolicies(ctx, client, catalog),
	}
	r.progress.show(fmt.Sprintf("laying %s over the cluster", counted(len(content.Documents), "object")))
	laid, problems, err := overlay.Build(ctx, request)
	if err != nil {
		return audit.Coverage{}, err
	}
	coverage, compared, err := laid.Compare(ctx, r.emit)
	r.constraints, r.rules = laid.After.Only(compared).Constraints, laid.After.Set.Triage
	coverage.Problems = finding.SortProblems(slices.Concat(r.problems, problems, coverage.Problems))
	return coverage, err
}
