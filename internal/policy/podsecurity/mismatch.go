package podsecurity

import (
	"fmt"

	"github.com/shardkeeper/shardkeeper/internal/policy/engine"
)

// Mismatches implements engine.Matcher.
func (s *Standard) Mismatches(input *engine.Input) []string {
	if input.Generated || !s.CoversKind(input.Metadata[0].Kind, input.NamespaceName() != "") {
		return []string{"it applies only to Pods, and to Kubernetes' own workloads"}
	}
	return []string{fmt.Sprintf("no pod-security.kubernetes.io label of the Namespace %s names %s, and --pod-security is %s",
		input.NamespaceName(), s.level, s.setting)}
}
