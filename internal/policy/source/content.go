package source

import (
	"errors"
	"path/filepath"
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

// ReadProblems names what could not be read at the paths.
func ReadProblems(content manifest.Content, paths []string) []finding.Problem {
	problems := make([]finding.Problem, len(content.Errors))
	for i, err := range content.Errors {
		if problems[i] = finding.Gap(finding.FileInvalid, finding.File(err.Location()), "%v", err.Err); isUnrelatedFile(err, paths) {
			problems[i] = finding.Note(finding.PolicyIgnored, finding.File(err.Location()), "passed over: %v", err.Err)
		}
	}
	return problems
}

// isUnrelatedFile is true of something like a values.yaml that lies in a named folder.
func isUnrelatedFile(err *manifest.Error, paths []string) bool {
	return errors.Is(err, manifest.ErrNotKubernetes) && !slices.Contains(paths, err.Path) && err.Path != manifest.StdinName
}

// FromContent picks the policy objects from what was read, and names the rest.
func FromContent(content manifest.Content, paths []string) *Snapshot {
	return fromContent(content, paths, finding.SeverityGap)
}

// FromAudited picks the policy objects from among those that are audited.
func FromAudited(content manifest.Content, paths []string) *Snapshot {
	return pickPolicies(content, paths, finding.SeverityGap)
}

// fromContent takes the severity of there being no constraint. One audit without any is
// a mistake, while a pool may be waiting for its first.
func fromContent(content manifest.Content, paths []string, noConstraints finding.Severity) *Snapshot {
	snapshot := pickPolicies(content, paths, noConstraints)
	snapshot.Problems = slices.Concat(snapshot.Problems, unusedObjects(content.Documents), strayRego(paths, snapshot.Documents))
	return snapshot
}

func pickPolicies(content manifest.Content, paths []string, noConstraints finding.Severity) *Snapshot {
	snapshot := &Snapshot{Problems: append(ReadProblems(content, paths), ForeignPolicies(content.Documents)...)}
	for _, document := range content.Documents {
		if policy.IsPolicy(document) {
			snapshot.Documents = append(snapshot.Documents, policy.SpecOnly(document))
		}
	}
	for _, document := range policy.Misspelled(content.Documents) {
		snapshot.unreadOrigins = append(snapshot.unreadOrigins, document.Origin)
		snapshot.Problems = append(snapshot.Problems, finding.Gap(finding.PolicyInvalid, finding.File(document.Location()),
			"%s of %s is no policy kind; is one of them misspelt?", document.Object.GetKind(), document.Object.GetAPIVersion()))
	}
	for _, err := range content.Errors {
		if !isUnrelatedFile(err, paths) {
			snapshot.unreadOrigins = append(snapshot.unreadOrigins, err.Path, filepath.Clean(err.Path))
		}
	}
	if !snapshot.hasConstraint() && len(snapshot.unreadOrigins) == 0 {
		snapshot.Problems = append(snapshot.Problems, finding.Problem{
			Severity: noConstraints, Code: finding.NoConstraints, Subject: finding.File(paths...), Message: "there is no constraint here, so nothing is audited",
		})
	}
	return snapshot
}
