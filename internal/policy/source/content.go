package source

import (
	"errors"
	"path/filepath"
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

// ReadProblems returns a problem for each file that could not be read.
func ReadProblems(content manifest.Content, paths []string) []finding.Problem {
	problems := make([]finding.Problem, len(content.Errors))
	for i, err := range content.Errors {
		if isUnrelatedFile(err, paths) {
			problems[i] = finding.Note(finding.PolicyIgnored, finding.File(err.Location()), "passed over: %v", err.Err)
		} else {
			problems[i] = finding.Gap(finding.FileInvalid, finding.File(err.Location()), "%v", err.Err)
		}
	}
	return problems
}

// isUnrelatedFile reports whether a file holds no Kubernetes object and was only found in a folder, as a values.yaml may be.
func isUnrelatedFile(err *manifest.Error, paths []string) bool {
	return errors.Is(err, manifest.ErrNotKubernetes) && !slices.Contains(paths, err.Path) && err.Path != manifest.StdinName
}

// FromContent picks the policies and their parameters from what was read at the paths, and reports everything else as a problem.
func FromContent(content manifest.Content, paths []string, options policy.Options) *Snapshot {
	return fromContent(content, paths, options, finding.SeverityGap)
}

func fromContent(content manifest.Content, paths []string, options policy.Options, noConstraints finding.ProblemSeverity) *Snapshot {
	snapshot := pickPolicies(content, paths, options, noConstraints)
	snapshot.Problems = append(snapshot.Problems, strayRego(paths, snapshot.Documents)...)
	isParameter := policy.ParameterFilter(snapshot.Documents)
	for _, document := range content.Documents {
		if isParameter(document) {
			snapshot.Documents = append(snapshot.Documents, document)
		}
	}
	snapshot.Problems = append(snapshot.Problems, unusedObjects(slices.DeleteFunc(slices.Clone(content.Documents), isParameter))...)
	return snapshot
}

func pickPolicies(content manifest.Content, paths []string, options policy.Options, noConstraints finding.ProblemSeverity) *Snapshot {
	snapshot := &Snapshot{Problems: append(ReadProblems(content, paths), ForeignPolicies(content.Documents)...)}
	for _, document := range content.Documents {
		if roleOf(document).IsAdmission() && !options.AdmissionPolicies {
			snapshot.Problems = append(snapshot.Problems,
				finding.Note(finding.PolicyIgnored, policy.SubjectOf(document), "not evaluated, because --admission-policies is false"))
		} else if policy.IsPolicy(document) {
			snapshot.Documents = append(snapshot.Documents, policy.SpecOnly(document))
		}
	}
	for _, d := range policy.Misspelled(content.Documents) {
		snapshot.addUnread(finding.Gap(finding.PolicyInvalid, finding.File(d.Location()),
			"%s of %s is no policy kind; is one of them misspelt?", d.Object.GetKind(), d.Object.GetAPIVersion()), d.Origin)
	}
	for _, err := range content.Errors {
		if !isUnrelatedFile(err, paths) {
			snapshot.unreadOrigins = append(snapshot.unreadOrigins, err.Path, filepath.Clean(err.Path))
		}
	}
	snapshot.finish(options, noConstraints, finding.File(paths...), "there is no constraint here, so nothing is audited")
	return snapshot
}
