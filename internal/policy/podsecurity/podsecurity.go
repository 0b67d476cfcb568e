// Package podsecurity evaluates the Pod Security Standards on Pods, and on the Pod templates of Kubernetes' own workloads.
//
// Kubernetes' own library runs every check, writes every message and reads the namespaces' labels. The defaults and exemptions in
// an API server's configuration file cannot be read by any client, and so do not apply.
package podsecurity

import (
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/pod-security-admission/api"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/policy/engine"
)

// Kind is the kind of the two constraints, which are named after their levels.
const Kind = "PodSecurity"

// The levels, from the least strict.
const (
	Privileged = string(api.LevelPrivileged)
	Baseline   = string(api.LevelBaseline)
	Restricted = string(api.LevelRestricted)
)

// The values of --pod-security, besides Baseline and Restricted.
const (
	Off    = "off"
	Labels = "labels"
)

// Standard is one level. It implements engine.Policy.
type Standard struct {
	level api.Level
	// setting is Labels, or the level that applies in every namespace beside its labels.
	setting string
	checks  checks
}

// New takes the API server's version, which is what "latest" means in a label. If that is empty, it is the library's.
func New(level, setting, serverVersion string) (*Standard, error) {
	if level != Baseline && level != Restricted {
		return nil, errors.New("metadata.name must be baseline or restricted")
	}
	checks, err := newChecks(serverVersion)
	return &Standard{level: api.Level(level), setting: setting, checks: checks}, err
}

// mode is one reason for which the level applies in a namespace.
type mode struct {
	version api.Version
	action  string
}

// modes returns the strongest action first, and the version at which the namespace would enforce any level.
func (s *Standard) modes(namespace *engine.Namespace) (modes []mode, enforceVersion api.Version) {
	none := api.LevelVersion{Level: api.LevelPrivileged, Version: api.LatestVersion()}
	policy := api.Policy{Enforce: none, Warn: none, Audit: none}
	if namespace != nil {
		// As in the API server, an invalid level is enforced as restricted.
		policy, _ = api.PolicyToEvaluate(namespace.Labels, policy)
	}
	add := func(applies bool, version api.Version, action string) {
		if applies && !slices.ContainsFunc(modes, func(m mode) bool { return m.version == version }) {
			modes = append(modes, mode{version, action})
		}
	}
	add(policy.Enforce.Level == s.level, policy.Enforce.Version, finding.Deny)
	add(s.setting == string(s.level), policy.Enforce.Version, finding.Warn)
	add(policy.Warn.Level == s.level, policy.Warn.Version, finding.Warn)
	add(policy.Audit.Level == s.level, policy.Audit.Version, finding.DryRun)
	return modes, policy.Enforce.Version
}

// CoversGroup implements engine.Matcher.
func (*Standard) CoversGroup(group string) bool {
	return group == "" || group == "apps" || group == "batch"
}

// CoversKind implements engine.Matcher.
func (*Standard) CoversKind(kind schema.GroupKind, namespaced bool) bool {
	return namespaced && HasPod(kind)
}

// CoversNamespace implements engine.Matcher.
func (*Standard) CoversNamespace(string) bool { return true }

// CoversSource leaves out generated objects, since the templates are evaluated themselves.
func (*Standard) CoversSource(generated bool) bool { return !generated }

// NeedsNamespace implements engine.Matcher.
func (*Standard) NeedsNamespace() bool { return true }

// Matches implements engine.Matcher.
func (s *Standard) Matches(input *engine.Input) (matched, readNamespace bool, err error) {
	if input.Generated || !s.CoversKind(input.Metadata[0].Kind, input.NamespaceName() != "") {
		return false, false, nil
	}
	modes, _ := s.modes(input.Namespace)
	return len(modes) > 0, true, nil
}

// Needs implements engine.Evaluator.
func (s *Standard) Needs() engine.Needs {
	return engine.Needs{Namespace: true, NamespaceOptional: s.setting != Labels, DependsOnKind: true}
}
