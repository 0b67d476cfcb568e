package triage

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy/engine"
	"github.com/shardkeeper/shardkeeper/internal/policy/match"
	"github.com/shardkeeper/shardkeeper/internal/policy/strict"
)

// The API of Exemptions.
const (
	Group           = "shardkeeper.io"
	Version         = "v1alpha1"
	ExemptionKind   = "Exemption"
	ExemptionPlural = "exemptions"
)

// MaxReasonBytes limits spec.reason, which is repeated in each finding that it covers.
const MaxReasonBytes = 1024

// anyKind in spec.constraints stands for every constraint.
const anyKind = "*"

// Exemption excuses the findings of some constraints on some objects, until it expires. It is immutable.
type Exemption struct {
	finding.Exemption
	// Constraints may have an empty name, for all constraints of a kind.
	Constraints []finding.Constraint
	// Source is the object that it was read from.
	Source *unstructured.Unstructured
	// Err says why it excuses nothing.
	Err error

	matcher match.Matcher
}

type exemptionObject struct {
	APIVersion string          `json:"apiVersion"`
	Kind       string          `json:"kind"`
	Metadata   json.RawMessage `json:"metadata"`
	Spec       struct {
		Constraints []finding.Constraint `json:"constraints"`
		Match       match.Spec           `json:"match"`
		Reason      string               `json:"reason"`
		ExpiresAt   string               `json:"expiresAt"`
	} `json:"spec"`
}

// ParseExemption reads an object without a status. If that is invalid, the result has Err and the fields that could be read.
func ParseExemption(source *unstructured.Unstructured) *Exemption {
	var parsed exemptionObject
	unknown, err := strict.Decode(source.Object, &parsed)
	spec := parsed.Spec
	e := &Exemption{Source: source, Constraints: spec.Constraints}
	e.Name, e.Reason = source.GetName(), finding.Truncate(strings.TrimSpace(spec.Reason), MaxReasonBytes)
	expiresAt, timeErr := time.Parse(time.RFC3339, spec.ExpiresAt)
	if e.ExpiresAt = expiresAt.UTC(); timeErr != nil {
		timeErr = fmt.Errorf("spec.expiresAt is %q, but must be a time with its zone, such as 2006-01-02T15:04:05Z", spec.ExpiresAt)
	}
	// Gatekeeper refuses a name with a dot, but an Exemption must be able to name any object.
	name := spec.Match.Name
	spec.Match.Name = ""
	var matchErr error
	e.matcher, matchErr = match.New(spec.Match)
	e.matcher.Name = name
	e.Err = cmp.Or(err, unknown, e.validate(spec.Reason), timeErr, matchErr, emptyField("spec.match", matchOf(source)),
		strippedNull("spec", lastAppliedSpec(source), source.Object["spec"]))
	return e
}

func (e *Exemption) validate(reason string) error {
	switch {
	case len(validation.IsDNS1123Subdomain(e.Name)) > 0:
		return errors.New("metadata.name must be a DNS name")
	case e.Reason == "":
		return errors.New("spec.reason is missing")
	case len(reason) > MaxReasonBytes:
		return fmt.Errorf("spec.reason is longer than the limit of %d bytes", MaxReasonBytes)
	case len(e.Constraints) == 0:
		return fmt.Errorf(`spec.constraints is missing; for every constraint, write [{kind: "%s"}]`, anyKind)
	case strings.Contains(strings.Trim(string(e.matcher.Name), "*"), "*"):
		return fmt.Errorf("spec.match.name is %q, but may have a * only at either end", e.matcher.Name)
	}
	constraints, _, _ := unstructured.NestedFieldNoCopy(e.Source.Object, "spec", "constraints")
	for i, c := range e.Constraints {
		if c.Kind == "" || (c.Kind == anyKind && c.Name != "") {
			return fmt.Errorf("spec.constraints[%d].kind must be the constraint's kind", i)
		}
	}
	return cmp.Or(emptyField("spec.constraints", constraints),
		strict.OneOf("spec.match.scope", cmp.Or(e.matcher.Scope, "*"), "*", "Cluster", "Namespaced"))
}

// matchOf returns spec.match, or a value that is not empty if there is no such field.
func matchOf(source *unstructured.Unstructured) any {
	spec, _ := source.Object["spec"].(map[string]any)
	if value, given := spec["match"]; given {
		return value
	}
	return true
}

// emptyField finds a field that is given but empty, as a template with a missing value leaves one. In a match that means
// everything, so it would excuse far more than its author meant.
func emptyField(path string, value any) error {
	empty := value == nil || value == ""
	switch value := value.(type) {
	case []any:
		empty = len(value) == 0
		for i, item := range value {
			// The core API group has the empty name.
			if _, isText := item.(string); !isText || !strings.HasSuffix(path, ".apiGroups") {
				if err := emptyField(fmt.Sprintf("%s[%d]", path, i), item); err != nil {
					return err
				}
			}
		}
	case map[string]any:
		empty = len(value) == 0
		for _, name := range slices.Sorted(maps.Keys(value)) {
			// A label may have the empty value.
			if err := emptyField(path+"."+name, value[name]); err != nil && !strings.HasSuffix(path, ".matchLabels") {
				return err
			}
		}
	}
	if empty {
		return emptyError(path)
	}
	return nil
}

func emptyError(path string) error {
	return fmt.Errorf("%s is empty; fill it in, or leave it out to match everything", path)
}

func lastAppliedSpec(source *unstructured.Unstructured) any {
	var applied struct{ Spec any }
	_ = json.Unmarshal([]byte(source.GetAnnotations()[corev1.LastAppliedConfigAnnotation]), &applied)
	return applied.Spec
}

// strippedNull finds a field that had no value in the manifest. kubectl apply removes it, so only its annotation still shows that.
func strippedNull(path string, applied, stored any) (err error) {
	switch applied := applied.(type) {
	case nil:
		if stored == nil {
			return emptyError(path)
		}
	case []any:
		stored, _ := stored.([]any)
		for i := range min(len(applied), len(stored)) {
			err = cmp.Or(err, strippedNull(fmt.Sprintf("%s[%d]", path, i), applied[i], stored[i]))
		}
	case map[string]any:
		stored, _ := stored.(map[string]any)
		for _, name := range slices.Sorted(maps.Keys(applied)) {
			err = cmp.Or(err, strippedNull(path+"."+name, applied[name], stored[name]))
		}
	}
	return err
}

// ActiveAt reports whether it has not expired at a time.
func (e *Exemption) ActiveAt(now time.Time) bool { return now.Before(e.ExpiresAt) }

// Names reports whether a constraint is among those that an entry of spec.constraints stands for.
func Names(entry, c finding.Constraint) bool {
	return entry.Kind == anyKind || (entry.Kind == c.Kind && (entry.Name == "" || entry.Name == c.Name))
}

func (e *Exemption) matches(o finding.Object, generated bool, metadata *objectMetadata, namespace *Namespace) bool {
	m := &e.matcher
	// A constraint that names namespaces still matches every cluster-scoped object. An Exemption for one team must not.
	if o.Scope() == "" && (len(m.Namespaces) > 0 || m.NeedsNamespace()) {
		return false
	}
	meta := engine.Metadata{Key: object.Key{Namespace: o.Namespace, Name: o.Name}, Kind: schema.GroupKind{Group: o.Group, Kind: o.Kind}}
	if m.LabelSelector != nil || m.NeedsNamespace() {
		meta.Labels = metadata.labels()
	}
	var namespaceLabels *engine.Namespace
	if namespace != nil {
		namespaceLabels = &namespace.Namespace
	}
	matched, _, _ := m.MatchesObject(meta, generated, namespaceLabels)
	return matched
}
