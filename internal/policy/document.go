package policy

import (
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/policy/externaldata"
	"github.com/shardkeeper/shardkeeper/internal/policy/podsecurity"
	"github.com/shardkeeper/shardkeeper/internal/policy/triage"
	"github.com/shardkeeper/shardkeeper/internal/policy/vap"
)

// Role says which sort of policy object a kind is.
type Role int

// The roles. RoleNone is for every kind that is not a policy.
const (
	RoleNone Role = iota
	RoleTemplate
	RoleConstraint
	RoleConfig
	RoleSyncSet
	RoleExpansion
	RoleMutator
	RoleProvider
	RoleAdmissionPolicy
	RoleBinding
	RolePodSecurity
	RoleExemption
)

// IsConstraint reports whether an object of the role is compiled into a Constraint.
func (r Role) IsConstraint() bool {
	return r == RoleConstraint || r == RoleBinding || r == RolePodSecurity
}

// IsAdmission reports whether the role is that of a ValidatingAdmissionPolicy, or of a binding.
func (r Role) IsAdmission() bool { return r == RoleAdmissionPolicy || r == RoleBinding }

// API groups of the policy kinds.
const (
	TemplateGroup   = "templates.gatekeeper.sh"
	ConstraintGroup = "constraints.gatekeeper.sh"
	configGroup     = "config.gatekeeper.sh"
	syncSetGroup    = "syncset.gatekeeper.sh"
	expansionGroup  = "expansion.gatekeeper.sh"
	mutationGroup   = "mutations.gatekeeper.sh"
)

// Groups lists the API groups that hold only policy kinds.
func Groups() []string {
	return []string{TemplateGroup, ConstraintGroup, configGroup, syncSetGroup, expansionGroup, mutationGroup, externaldata.Group}
}

// RoleOf returns the role of a kind.
func RoleOf(kind schema.GroupKind) Role {
	switch kind {
	case schema.GroupKind{Group: TemplateGroup, Kind: "ConstraintTemplate"}:
		return RoleTemplate
	case schema.GroupKind{Group: ConstraintGroup, Kind: kind.Kind}:
		return RoleConstraint
	case schema.GroupKind{Group: configGroup, Kind: "Config"}:
		return RoleConfig
	case schema.GroupKind{Group: syncSetGroup, Kind: "SyncSet"}:
		return RoleSyncSet
	case schema.GroupKind{Group: expansionGroup, Kind: "ExpansionTemplate"}:
		return RoleExpansion
	case schema.GroupKind{Group: mutationGroup, Kind: kind.Kind}:
		return RoleMutator
	case schema.GroupKind{Group: externaldata.Group, Kind: "Provider"}:
		return RoleProvider
	case schema.GroupKind{Group: vap.Group, Kind: vap.PolicyKind}:
		return RoleAdmissionPolicy
	case schema.GroupKind{Group: vap.Group, Kind: vap.BindingKind}:
		return RoleBinding
	case schema.GroupKind{Group: triage.Group, Kind: podsecurity.Kind}:
		return RolePodSecurity
	case schema.GroupKind{Group: triage.Group, Kind: triage.ExemptionKind}:
		return RoleExemption
	}
	return RoleNone
}

func roleOfDocument(document manifest.Document) Role {
	return RoleOf(document.Object.GroupVersionKind().GroupKind())
}

// IsPolicy reports whether a document is of a policy kind.
func IsPolicy(document manifest.Document) bool { return roleOfDocument(document) != RoleNone }

// SubjectOf returns the subject of the problems with a policy object.
func SubjectOf(document manifest.Document) finding.Subject {
	subject := finding.Subject{Type: finding.SubjectObject, Kind: document.Object.GetKind(), Name: document.Object.GetName()}
	switch roleOfDocument(document) {
	case RoleTemplate:
		subject.Type = finding.SubjectTemplate
	case RoleConstraint, RoleBinding, RolePodSecurity:
		subject.Type = finding.SubjectConstraint
	default:
	}
	return subject
}

// DocumentID is equal for two documents if applying one replaces the other.
type DocumentID struct {
	Group, Namespace string
	Subject          finding.Subject
}

// IDOf ignores the namespace of every policy kind but Config, since the others are cluster-scoped.
func IDOf(document manifest.Document) DocumentID {
	kind := document.Object.GroupVersionKind().GroupKind()
	id := DocumentID{Group: kind.Group, Subject: SubjectOf(document)}
	if role := RoleOf(kind); role == RoleConfig || role == RoleNone {
		id.Namespace = document.Object.GetNamespace()
	}
	return id
}

// Misspelled returns the documents that look like policies, but have a wrong API group or kind.
func Misspelled(documents []manifest.Document) []manifest.Document {
	kinds := map[string]bool{"constrainttemplate": true, "syncset": true, "expansiontemplate": true}
	for _, document := range documents {
		if document.Object.GetKind() == "ConstraintTemplate" {
			kinds[document.Object.GetName()] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(documents), func(document manifest.Document) bool {
		group, _, _ := strings.Cut(document.Object.GetAPIVersion(), "/")
		spec, _ := document.Object.Object["spec"].(map[string]any)
		hasPolicyField := spec["match"] != nil || spec["targets"] != nil || spec["enforcementAction"] != nil
		wrongGroup := kinds[strings.ToLower(document.Object.GetKind())] && (hasPolicyField || strings.Contains(group, "gatek"))
		likeAdmission := strings.HasPrefix(strings.ToLower(document.Object.GetKind()), strings.ToLower(vap.PolicyKind))
		return IsPolicy(document) || (!slices.Contains(Groups(), group) && !wrongGroup && !likeAdmission)
	})
}

// SpecOnly returns the document without its status, and without the metadata that
// the API server maintains, so that a change to those does not look like a new policy.
func SpecOnly(document manifest.Document) manifest.Document {
	document.Object = specOnly(document.Object)
	return document
}

func specOnly(policy *unstructured.Unstructured) *unstructured.Unstructured {
	fields := maps.Clone(policy.Object)
	delete(fields, "status")
	if metadata, ok := fields["metadata"].(map[string]any); ok {
		metadata = maps.Clone(metadata)
		for _, name := range []string{"resourceVersion", "generation", "managedFields", "finalizers"} {
			delete(metadata, name)
		}
		fields["metadata"] = metadata
	}
	return &unstructured.Unstructured{Object: fields}
}
