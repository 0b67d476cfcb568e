package source

import (
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

// podSecurityHint ends each message that says that there are no policies.
const podSecurityHint = "; to audit against Kubernetes' Pod Security Standards, " +
	"which need nothing installed, give --pod-security=restricted"

func roleOf(d manifest.Document) policy.Role {
	return policy.RoleOf(d.Object.GroupVersionKind().GroupKind())
}

// finish adds the policies that come from flags. It then adds a problem if everything was read and there is no constraint. That is
// a gap for a single audit, which would otherwise pass. It is only a note for a pool, which may be waiting for its first constraint.
func (s *Snapshot) finish(options policy.Options, ifEmpty finding.ProblemSeverity, subject finding.Subject, message string) {
	s.Documents = append(s.Documents, policy.PodSecurityDocuments(options.PodSecurity)...)
	if len(s.unreadOrigins) == 0 && !slices.ContainsFunc(s.Documents, func(d manifest.Document) bool { return roleOf(d).IsConstraint() }) {
		problem := finding.Problem{Severity: ifEmpty, Code: finding.NoConstraints, Subject: subject, Message: message + podSecurityHint}
		s.Problems = append(s.Problems, problem)
	}
}
