package publish

import "github.com/shardkeeper/shardkeeper/internal/model/object"

// ReportKinds returns those that the cluster must serve for these settings.
func (s Settings) ReportKinds() []object.Kind {
	if !s.Status || s.Reports == NoReports {
		return nil
	}
	namespaced, clustered := reportKinds(s.Reports)
	return []object.Kind{namespaced, clustered}
}
