package doctor

import (
	"context"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

func (e *checker) checkPool(ctx context.Context) {
	if e.Pool == nil {
		return
	}
	problems, opas, err := e.Pool(ctx)
	if err != nil {
		e.report(Result{Fault, "pool", err.Error(), "check --server or --service, the token and --ca-file, and that a coordinator runs"})
		return
	}
	e.addProblems(problems, "wait, if the pool has just started or changed; docs/monitoring.md has a runbook for what lasts", fixNothing)
	for _, opa := range opas {
		if opa.Error != "" && !opa.Gap {
			e.report(Result{Fault, "OPA " + opa.ID, "the pool cannot feed it: " + opa.Error, "see that OPA's log"})
		}
	}
	if !finding.HasGap(problems) {
		e.ok("pool", "it runs, and its audit is complete")
	}
}
