package policy

import (
	"slices"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/policy/engine"
	"github.com/shardkeeper/shardkeeper/internal/policy/podsecurity"
	"github.com/shardkeeper/shardkeeper/internal/policy/rego"
)

// The enforcement points of Gatekeeper that Shardkeeper can act as.
const (
	AuditPoint = "audit.gatekeeper.sh"
	GatorPoint = "gator.gatekeeper.sh"
)

// NetworkHint follows the compiler's error when a template calls a builtin that is turned off.
const NetworkHint = rego.NetworkHint

// Options are the settings that can change a verdict.
type Options struct {
	// EnforcementPoint selects among a constraint's scoped actions.
	EnforcementPoint string `json:"enforcementPoint"`
	// GatekeeperNamespace selects the Config to use. It is empty unless the user has set it.
	GatekeeperNamespace string `json:"gatekeeperNamespace"`
	// Timeout bounds one evaluation of one constraint on one object.
	Timeout      time.Duration `json:"timeout"`
	AllowNetwork bool          `json:"allowNetwork"`
	// EnableCEL makes a template's CEL take precedence over its Rego.
	EnableCEL bool `json:"enableCEL"`
	// CELFailurePolicy applies to templates that state none: Fail or Ignore.
	CELFailurePolicy string `json:"celFailurePolicy"`
	// EnableExpansion lets ExpansionTemplates generate objects.
	EnableExpansion bool `json:"enableExpansion"`
	// ExpandWorkloads generates a Pod from each of Kubernetes' own workloads.
	ExpandWorkloads bool `json:"expandWorkloads,omitempty"`
	// EnableExternalData lets templates call Providers. ExternalDataTTL is how long an answer is reused, and may be zero.
	EnableExternalData bool          `json:"enableExternalData,omitempty"`
	ExternalDataTTL    time.Duration `json:"externalDataTTL,omitempty"`
	// OwnerKey is the label or annotation that names an object's owner, or empty.
	OwnerKey string `json:"ownerKey,omitempty"`
	// NoShortcuts turns off field masks, the verdict and call caches, and indexed joins.
	NoShortcuts bool `json:"noShortcuts,omitempty"`

	// AdmissionPolicies and PodSecurity decide which documents package source passes on. See PodSecurityDocuments.
	AdmissionPolicies bool   `json:"-"`
	PodSecurity       string `json:"-"`
	// ExemptionsAreAudited means that they come from the audited files, and so may not excuse a policy that comes from a flag.
	ExemptionsAreAudited bool `json:"-"`
	// Environment is set with In.
	Environment engine.Environment `json:"environment,omitzero"`
}

// In returns the options with as much of an Environment as the documents need, so that other changes to it recompile nothing.
func (o Options) In(environment engine.Environment, documents []manifest.Document) Options {
	has := func(role Role) bool {
		return slices.ContainsFunc(documents, func(d manifest.Document) bool { return roleOfDocument(d) == role })
	}
	if !has(RoleBinding) {
		environment.Resources, environment.FailedGroups = nil, nil
	}
	if !has(RolePodSecurity) {
		environment.Version = ""
	}
	o.Environment = environment
	return o
}

// DefaultOptions gives the verdicts of a stock Gatekeeper audit.
func DefaultOptions() Options {
	return Options{
		EnforcementPoint:   AuditPoint,
		EnableExternalData: true,
		ExternalDataTTL:    3 * time.Minute,
		Timeout:            3 * time.Second,
		EnableCEL:          true,
		CELFailurePolicy:   "Fail",
		EnableExpansion:    true,

		AdmissionPolicies: true,
		PodSecurity:       podsecurity.Off,
	}
}
