package bundle

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/replication"
)

const (
	// maxReportBytes leaves room for the metrics that OPA puts in each report.
	maxReportBytes = 4 << 20
	// maxOpenReports is how many are read at once. The others wait.
	maxOpenReports = 16
	maxText        = 500
	// An OPA reports after each poll. After livenessTimeout without a report it counts as failing, and after
	// reportTTL it is forgotten. The difference must exceed the five minutes that the alert ShardkeeperOPABehind waits.
	livenessTimeout = 5 * time.Minute
	reportTTL       = 20 * time.Minute
)

// statusReport is what we read of OPA's status.
type statusReport struct {
	Labels struct {
		ID string `json:"id"`
	} `json:"labels"`
	Bundles map[string]bundleStatus `json:"bundles"`
}

type bundleStatus struct {
	Revision string                    `json:"active_revision"`
	Message  string                    `json:"message"`
	Errors   []replication.ErrorDetail `json:"errors"`
}

// ServeStatus takes a report from OPA's status plugin. It ignores bundles that are not ours, or that the caller may not read.
func (s *Server) ServeStatus(w http.ResponseWriter, r *http.Request, mayRead func(bundle string) bool) {
	select {
	case s.reports <- struct{}{}:
		defer func() { <-s.reports }()
	case <-r.Context().Done():
		return
	}
	var got statusReport
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxReportBytes)).Decode(&got); err != nil || got.Labels.ID == "" {
		http.Error(w, fmt.Sprintf("expected a status report from OPA, of at most %d MiB", maxReportBytes>>20), http.StatusBadRequest)
		return
	}
	for name, status := range s.ownBundles(got, mayRead) {
		message := status.Message
		if len(status.Errors) > 0 {
			cause := status.Errors[0]
			message = fmt.Sprintf("%s: %s:%d: %s", status.Message, cause.Location.File, cause.Location.Row, cause.Message)
		}
		opa := pool.OPAStatus{
			ID: truncate(got.Labels.ID), Bundle: name, Revision: truncate(status.Revision), Loaded: status.Revision != "",
			Error: truncate(message),
		}
		if strings.HasSuffix(status.Revision, partialSuffix) {
			opa.Loaded = false
			opa.Error = cmp.Or(opa.Error, "it lacks policies or data keys that are broken, are left out of bundles, or that it refuses")
		}
		s.statuses.Put(opa, reportTTL, s.bundles[name].refusalsIn(status, s.statuses.LastRefusals(opa))...)
	}
	w.WriteHeader(http.StatusNoContent)
}

// ownBundles returns the statuses in a report that are of our bundles, by our names for them.
func (s *Server) ownBundles(report statusReport, mayRead func(bundle string) bool) map[string]bundleStatus {
	own := map[string]bundleStatus{}
	for name, status := range report.Bundles {
		// An OPA may call our bundle anything, but its revision says which it is.
		rest, ours := strings.CutPrefix(status.Revision, revisionPrefix)
		if ours {
			name, _, _ = strings.Cut(rest, ":")
		}
		if s.bundles[name] != nil && mayRead(name) && (ours || status.Revision == "") {
			own[name] = status
		}
	}
	// An OPA that has refused our bundle from the start has no revision. Then only its error can show which bundle is ours.
	for _, status := range report.Bundles {
		if len(own) > 0 || status.Revision != "" || status.Message == "" {
			continue
		}
		for _, b := range s.inUse() {
			if len(own) == 0 && mayRead(b.view.Name) && len(b.refusalsIn(status, nil)) > 0 {
				own[b.view.Name] = status
			}
		}
	}
	return own
}

func truncate(text string) string { return text[:min(len(text), maxText)] }

// Status returns a bundle-fed OPA's last report, with its lag and liveness as of now.
func (s *Server) Status(entry replication.StatusEntry) pool.OPAStatus {
	opa := entry.OPAStatus
	opa.LagSeconds = s.lag(entry).Round(time.Millisecond).Seconds()
	if time.Since(entry.At) > livenessTimeout {
		opa.Error = fmt.Sprintf("it has not reported for over %.0f minutes: it has stopped, or cannot reach the pool",
			livenessTimeout.Minutes())
	}
	return opa
}

// Problems names the policies that are left out of the bundles that OPAs ask for.
func (s *Server) Problems() (problems []finding.Problem) {
	for _, b := range s.inUse() {
		for id, reason := range s.store.Current().Views[b.view.Name].Excluded {
			problems = append(problems, finding.Note(finding.PolicyIgnored, finding.ConfigMapKey(id), "%s", reason))
		}
	}
	return problems
}

// lag is the age of the oldest change that a bundle-fed OPA lacks. For a revision that
// this replica has not seen, it is the age of the report.
func (s *Server) lag(entry replication.StatusEntry) time.Duration {
	b := s.bundles[entry.Bundle]
	if b == nil {
		return 0
	}
	name, _ := splitName(entry.Revision)
	if _, latest := b.full.current(); latest == nil || latest.baseName() == name {
		return 0
	}
	at, _ := b.full.supersededAt.Get(name)
	return time.Since(cmp.Or(at, entry.At))
}
