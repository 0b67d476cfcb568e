package policy

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	sigsjson "sigs.k8s.io/json"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
)

// Role is the part that a kind plays in a policy set.
type Role int

// The roles of kinds.
const (
	RoleNone Role = iota
	RoleTemplate
	RoleConstraint
	RoleConfig
	RoleSyncSet
	RoleExpansion
	RoleMutator
)

// API groups of the policy kinds.
const (
	TemplateGroup   = "templates.gatekeeper.sh"
	ConstraintGroup = "constraints.gatekeeper.sh"
	configGroup     = "config.gatekeeper.sh"
	syncSetGroup    = "syncset.gatekeeper.sh"
	expansionGroup  = "expansion.gatekeeper.sh"
	mutationGroup   = "mutations.gatekeeper.sh"
)

// Groups lists the API groups that hold policy kinds.
func Groups() []string {
	return []string{TemplateGroup, ConstraintGroup, configGroup, syncSetGroup, expansionGroup, mutationGroup}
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
	}
	return RoleNone
}

// IsPolicy reports whether a document is of a policy kind.
func IsPolicy(document manifest.Document) bool {
	return RoleOf(document.Object.GroupVersionKind().GroupKind()) != RoleNone
}

// Misspelled returns the documents that are of no policy kind, and are most likely meant to be.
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
		ours := strings.Contains(group, "gatek") || spec["match"] != nil || spec["targets"] != nil || spec["enforcementAction"] != nil
		return IsPolicy(document) || (!slices.Contains(Groups(), group) && (!ours || !kinds[strings.ToLower(document.Object.GetKind())]))
	})
}

// SpecOnly returns the document without its status and the API server's
// bookkeeping, so that a write to those does not look like a new policy.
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

// decode fills target from a JSON value, and returns the fields that target lacks.
func decode(value, target any) (unknown, err error) {
	encoded, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	strict, err := sigsjson.UnmarshalStrict(encoded, target, sigsjson.DisallowUnknownFields)
	var mismatch *json.UnmarshalTypeError
	if errors.As(err, &mismatch) {
		err = fmt.Errorf("field %q cannot be a JSON %s", mismatch.Field, mismatch.Value)
	}
	return joinErrors(strict), err
}

// joinErrors is errors.Join on one line.
func joinErrors(errs []error) error {
	var joined error
	for _, err := range errs {
		if joined == nil {
			joined = err
		} else if err != nil {
			joined = fmt.Errorf("%w; %w", joined, err)
		}
	}
	return joined
}
