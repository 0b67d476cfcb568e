package server

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/api/search"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/policy/podsecurity"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// maxBlockers is how many workloads the response names for one namespace. The findings have them all.
const maxBlockers = 50

var errNoPodSecurity = errors.New("the pool can tell which level a namespace could enforce only with --pod-security=restricted; " +
	"shardkeeper pod-security, without --server, reads the cluster itself")

func (a *API) servePodSecurity(w http.ResponseWriter, r *http.Request) {
	s := a.readSnapshot(r.Context())
	if !s.sealed {
		writeNotReady(w, s, nil)
		return
	}
	policies, err := a.config.Policies.Policies(r.Context(), s.view)
	if err != nil {
		writeNotReady(w, s, err)
		return
	}
	restricted := finding.Constraint{Kind: podsecurity.Kind, Name: podsecurity.Restricted}
	i := slices.IndexFunc(s.view.Plan.Constraints, func(c pool.Constraint) bool { return c.Constraint == restricted })
	if i < 0 || policy.PodSecuritySetting(policies.Documents...) != podsecurity.Restricted {
		writeError(w, http.StatusNotFound, errNoPodSecurity)
		return
	}
	matches, ok := a.searchOrRefuse(w, r, api.Filter{Constraints: []string{restricted.String()}})
	if !ok {
		return
	}
	var survey podsecurity.Survey
	coverage := matches.coverage
	for found := range matches.All {
		survey.Add(found)
	}
	own := unauditedPodKinds(s.view.Plan)
	namespaces, err := a.config.Namespaces(r.Context())
	if err != nil {
		own = append(own, finding.Gap(finding.ReadFailed, object.Namespaces().Subject(), "namespaces may be missing: %v", err))
	}
	for key, namespace := range namespaces {
		namespace.Key = key
		survey.AddNamespace(namespace)
	}
	// The findings were read a moment after s, and a gap may have opened in between.
	stale := len(own) > 0 || s.status.Constraints[i].Stale || (s.status.Complete && !coverage.Complete)
	visible, err := s.visibleReadiness(r.Context(), survey.Namespaces(maxBlockers))
	if err != nil {
		writeNotReady(w, s, err)
		return
	}
	writeJSON(w, http.StatusOK, podsecurity.Readiness{
		Coverage: finding.Coverage{Complete: coverage.Complete && len(own) == 0,
			Problems: append(coverage.Problems, s.redact(own...)...)},
		Stale:      stale,
		Namespaces: visible,
	})
}

// visibleReadiness keeps the namespaces in which a viewer may list every kind with Pods. Elsewhere, a level that leaves out
// the hidden kinds would be too strict.
func (s *snapshot) visibleReadiness(ctx context.Context, all []podsecurity.NamespaceReadiness) ([]podsecurity.NamespaceReadiness, error) {
	if s.viewer == nil {
		return all, nil
	}
	kinds := []schema.GroupKind{{Kind: "Pod"}}
	for kind := range search.AuditedKinds(s.view.Plan) {
		if podsecurity.HasPod(kind) {
			kinds = append(kinds, kind)
		}
	}
	// One kind at a time, since the first rules out most namespaces.
	for _, kind := range kinds {
		places := map[search.Place]bool{}
		for _, namespace := range all {
			places[search.Place{Kind: kind, Namespace: namespace.Name}] = true
		}
		visible, err := search.Visible(ctx, s.viewer, s.view.Plan, places)
		if err != nil {
			return nil, err
		}
		all = slices.DeleteFunc(all, func(n podsecurity.NamespaceReadiness) bool {
			return !visible[search.Place{Kind: kind, Namespace: n.Name}]
		})
	}
	return all, nil
}

// unauditedPodKinds returns a gap for each kind with Pods that --exclude-kinds leaves out. For findings, that is only a note.
func unauditedPodKinds(plan *pool.Plan) (gaps []finding.Problem) {
	for kind := range object.BuiltinScopes() {
		subject := object.GuessResource(object.Kind{Group: kind.Group, Kind: kind.Kind}).Subject()
		isExcluded := func(p finding.Problem) bool { return p.Code == finding.Excluded && p.Subject == subject }
		if podsecurity.HasPod(kind) && slices.ContainsFunc(plan.Problems, isExcluded) {
			gaps = append(gaps, finding.Gap(finding.Excluded, subject, "they may block a level, but --exclude-kinds names them"))
		}
	}
	return finding.SortProblems(gaps)
}
