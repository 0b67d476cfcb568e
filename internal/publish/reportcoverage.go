package publish

import (
	"context"
	"slices"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/kube/writer"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// coverageReport is the name of the cluster-scoped Report that lists the gaps.
const coverageReport = writer.Manager + "-coverage"

// gaps returns the audit's gaps, plus the reasons why Reports lag behind the findings.
func (p *reportReconciler) gaps(r *round) []finding.Problem {
	const maxNamed = 10
	var named []finding.Problem
	var unexplained bool
	subject := finding.Component("Reports")
	for namespace, queued := range p.queue {
		switch {
		case time.Since(queued.queuedAt) <= gapGracePeriod:
		case queued.err == nil:
			unexplained = true
		case namespace == "":
			named = append(named, finding.Gap(finding.WriteFailed, subject,
				"cluster-scoped ones are missing or out of date: %v", queued.err))
		default:
			named = append(named, finding.Gap(finding.WriteFailed, subject,
				"those of the namespace %s are missing or out of date: %v", namespace, queued.err))
		}
	}
	if named = finding.SortProblems(named); len(named) > maxNamed {
		named = append(named[:maxNamed], finding.Gap(finding.WriteFailed, subject, "those of more namespaces cannot be written either"))
	}
	if unexplained {
		named = append(named, finding.Gap(finding.WriteFailed, subject,
			"some are missing or out of date; see shardkeeper status, and --write-qps"))
	}
	return slices.Concat(r.overall.gaps, p.triage.Gaps, named)
}

func (p *reportReconciler) storeCoverage(ctx context.Context, gaps []finding.Problem) bool {
	return p.store(ctx, object.Key{Name: coverageReport}, "", gapEntries(gaps), p.clustered.in(""))
}
