package server

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/api/auth"
	"github.com/shardkeeper/shardkeeper/internal/api/search"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

// forViewer returns the snapshot as a viewer may see it, who may be nil. It starts from an empty status, so that a field
// that is added later is hidden until someone decides otherwise. The totals are left for countVisible.
func (s snapshot) forViewer(viewer *auth.Viewer) snapshot {
	if viewer == nil {
		return s
	}
	full := s.status
	s.viewer, s.byAction, s.objects = viewer, nil, nil
	s.status = api.Status{Complete: full.Complete, LastComplete: full.LastComplete, Viewer: viewer.Name(), Totals: api.Totals{Stale: true}}
	s.status.Problems = s.redact(full.Problems...)
	for _, c := range full.Constraints {
		s.status.Constraints = append(s.status.Constraints, api.ConstraintTotal{Constraint: c.Constraint, Stale: c.Stale})
	}
	return s
}

// redact keeps, for a viewer, only that there is a gap and which policy or kind it is about. A message may name any object.
func (s *snapshot) redact(problems ...finding.Problem) []finding.Problem {
	if s.viewer == nil {
		return problems
	}
	redacted := []finding.Problem{}
	for _, problem := range problems {
		subject := finding.Component("pool")
		switch problem.Subject.Type {
		case finding.SubjectConstraint, finding.SubjectTemplate, finding.SubjectKind, finding.SubjectResource, finding.SubjectAPI:
			subject = problem.Subject
		default:
		}
		gap := finding.Gap(problem.Code, subject, "findings may be missing or out of date; the pool's administrators can see why")
		if problem.IsGap() && !slices.Contains(redacted, gap) {
			redacted = append(redacted, gap)
		}
	}
	return redacted
}

// errorGap is the gap for a failure after the snapshot was read.
func (s *snapshot) errorGap(err error) finding.Problem {
	if errors.Is(err, auth.ErrPermissionsUnknown) {
		return finding.Gap(finding.ReadFailed, finding.Component("permissions"), "%v", err)
	}
	return s.redact(ledgerGap(err))[0]
}

// viewerNote tells a viewer that no findings is not an all clear for the cluster.
func viewerNote(viewer *auth.Viewer) finding.Problem {
	return finding.Note(finding.Forbidden, finding.Component("permissions"),
		"only findings on kinds and namespaces that %s may list are shown", viewer.Name())
}

// readStatus is readSnapshot, with a viewer's own totals.
func (a *API) readStatus(ctx context.Context) snapshot {
	if auth.ViewerOf(ctx) == nil {
		return a.readSnapshot(ctx)
	}
	found, err := a.search(ctx, api.Filter{})
	s := found.snapshot
	if err != nil {
		s.status.Complete, s.sealed = false, false
		s.status.Problems = append(s.status.Problems, s.errorGap(err))
	}
	if s.sealed {
		s.status.Complete, s.status.Problems = found.coverage.Complete, found.coverage.Problems
		s.countVisible(found.Matches)
	} else {
		s.status.Constraints = nil
	}
	return s
}

func (s *snapshot) countVisible(matches *search.Matches) {
	totals := &s.status.Totals
	totals.Ready, totals.Violations, totals.Stale, totals.AsOf = true, new(0), !s.status.Complete, now()
	totals.Severities = map[string]int{}
	byName := map[finding.Constraint]*api.ConstraintTotal{}
	for i := range totals.Constraints {
		byName[totals.Constraints[i].Constraint] = &totals.Constraints[i]
	}
	for key, n := range matches.Totals {
		c := byName[key.Constraint]
		*totals.Violations, c.Violations = *totals.Violations+n, c.Violations+n
		if key.Error {
			totals.Errors, c.Errors = totals.Errors+n, c.Errors+n
		}
		if key.Exempt {
			totals.Exempt, c.Exempt = totals.Exempt+n, c.Exempt+n
		} else {
			totals.Severities[finding.OrNone(key.Severity)] += n
		}
	}
}

// refuseViewers is for a route about the pool itself.
func refuseViewers(serve http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if auth.ViewerOf(r.Context()) == nil {
			serve(w, r)
		} else {
			writeError(w, http.StatusForbidden, errors.New("only someone who may list everything in the cluster can see the pool itself"))
		}
	}
}
