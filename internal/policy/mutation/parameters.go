package mutation

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardkeeper/shardkeeper/internal/policy/strict"
)

const assignMetadata = "AssignMetadata"

// change returns the edit for one application of a mutator to an object.
type change func(o *unstructured.Unstructured, work *budget) edit

// edit returns the new value for one place that a location names. If keep is false, the place stays absent.
type edit func(old any, exists bool) (value any, keep bool, err error)

func (m *Mutator) setParameters(parameters json.RawMessage) error {
	switch m.Kind {
	case "Assign":
		return m.setAssign(parameters)
	case assignMetadata:
		return m.setAssignMetadata(parameters)
	case "AssignImage":
		return m.setAssignImage(parameters)
	case "ModifySet":
		return m.setModifySet(parameters)
	}
	return strict.OneOf("kind", m.Kind, "Assign", assignMetadata, "AssignImage", "ModifySet")
}

func decodeParameters(parameters json.RawMessage, target any) error {
	unknown, err := strict.Decode(parameters, target)
	if err := cmp.Or(err, unknown); err != nil {
		return fmt.Errorf("spec.parameters: %w", err)
	}
	return nil
}

// assignment is spec.parameters.assign.
type assignment struct {
	Value        *json.RawMessage `json:"value"`
	FromMetadata *struct {
		Field string `json:"field"`
	} `json:"fromMetadata"`
	ExternalData *json.RawMessage `json:"externalData"`
}

// setAssignment returns the constant that is assigned, or nil if the value comes from elsewhere.
func (m *Mutator) setAssignment(a assignment) (constant any, err error) {
	switch {
	case a.Value != nil && a.FromMetadata == nil && a.ExternalData == nil:
		// As in Gatekeeper, its numbers are floats, so none equals a list's key or a number of the object.
		err = json.Unmarshal(*a.Value, &constant)
		m.change = func(_ *unstructured.Unstructured, work *budget) edit { return replaceWith(work.clone(constant)) }
	case a.Value == nil && a.FromMetadata != nil && a.ExternalData == nil:
		field := a.FromMetadata.Field
		err = strict.OneOf("spec.parameters.assign.fromMetadata.field", field, "name", "namespace")
		m.change = func(o *unstructured.Unstructured, _ *budget) edit {
			value, _, _ := unstructured.NestedString(o.Object, "metadata", field)
			return replaceWith(value)
		}
	case a.Value == nil && a.FromMetadata == nil && a.ExternalData != nil:
		m.Unsupported, m.leaf = errors.New("externalData is not supported in mutators"), externalType
	default:
		err = errors.New("spec.parameters.assign needs exactly one of value, fromMetadata and externalData")
	}
	return constant, err
}

// replaceWith puts the same value, and not a copy, in every place. So a later mutator that changes
// a map within it for one container changes it for all, as in Gatekeeper's audit and webhook.
func replaceWith(value any) edit {
	return func(any, bool) (any, bool, error) { return value, true, nil }
}

func (m *Mutator) setAssign(parameters json.RawMessage) error {
	var p struct {
		PathTests []pathTest `json:"pathTests"`
		Assign    assignment `json:"assign"`
	}
	if err := decodeParameters(parameters, &p); err != nil {
		return err
	}
	constant, err := m.setAssignment(p.Assign)
	element, _ := constant.(map[string]any)
	last := m.location.last()
	switch _, isNumber := last.key.(int64); {
	case err != nil:
		return err
	case m.location.endsAtKey():
		return errors.New("spec.location is the key of a list's element, which cannot be changed")
	case !last.inList:
	case last.key == nil:
		return errors.New("spec.location cannot end in *")
	case isNumber:
		return errors.New("spec.location cannot end in a key that is a number")
	case element[last.field] != last.key:
		return fmt.Errorf("spec.parameters.assign.value must be a map whose %s is %q, as in spec.location", last.field, last.key)
	}
	return m.setPathTests(p.PathTests)
}

func (m *Mutator) setAssignMetadata(parameters json.RawMessage) error {
	var p struct {
		Assign assignment `json:"assign"`
	}
	if err := decodeParameters(parameters, &p); err != nil {
		return err
	}
	l := m.location
	if len(l) != 3 || l[0].field != "metadata" || l[1].inList || l[2].inList || (l[1].field != "labels" && l[1].field != "annotations") {
		return errors.New("spec.location must be metadata.labels.NAME or metadata.annotations.NAME")
	}
	constant, err := m.setAssignment(p.Assign)
	if _, isText := constant.(string); err == nil && constant != nil && !isText {
		return errors.New("spec.parameters.assign.value must be a string")
	}
	// It never replaces a label or an annotation.
	m.mustExist = map[int]bool{2: false}
	return err
}

func (m *Mutator) setAssignImage(parameters json.RawMessage) error {
	var p struct {
		PathTests []pathTest `json:"pathTests"`
		image
	}
	if err := decodeParameters(parameters, &p); err != nil {
		return err
	}
	if m.location.last().inList || m.location.endsAtKey() {
		return errors.New("spec.location cannot be a list's element or its key")
	}
	m.leaf = imageType
	m.change = func(_ *unstructured.Unstructured, work *budget) edit {
		return func(old any, exists bool) (any, bool, error) {
			reference, isText := old.(string)
			work.spend((len(reference) + len(parameters)) / bytesPerValue)
			if exists && !isText {
				return nil, false, errors.New("is not a string")
			}
			return p.replaceIn(reference), true, nil
		}
	}
	return cmp.Or(p.validate(), m.setPathTests(p.PathTests))
}

func (m *Mutator) setModifySet(parameters json.RawMessage) error {
	var p struct {
		PathTests []pathTest `json:"pathTests"`
		Operation string     `json:"operation"`
		Values    struct {
			FromList []any `json:"fromList"`
		} `json:"values"`
	}
	if err := decodeParameters(parameters, &p); err != nil {
		return err
	}
	if m.location.last().inList {
		return errors.New("spec.location cannot be a list's element")
	}
	m.leaf = setType
	m.change = func(_ *unstructured.Unstructured, work *budget) edit {
		values, _ := work.clone(p.Values.FromList).([]any)
		return func(old any, exists bool) (any, bool, error) {
			list, isList := old.([]any)
			switch {
			case exists && !isList:
				return nil, false, errors.New("is not a list")
			case !work.spend((len(list) + len(values)) * len(values)):
				return nil, false, nil
			case p.Operation == "prune":
				return slices.DeleteFunc(append([]any{}, list...), func(v any) bool { return contains(values, v) }), exists, nil
			case !exists:
				return work.clone(values), true, nil
			}
			for _, value := range values {
				if !contains(list, value) {
					list = append(slices.Clip(list), value)
				}
			}
			return list, true, nil
		}
	}
	// The default is that of Gatekeeper's CRD.
	return cmp.Or(strict.OneOf("spec.parameters.operation", cmp.Or(p.Operation, "merge"), "merge", "prune"), m.setPathTests(p.PathTests))
}

func contains(list []any, value any) bool {
	return slices.ContainsFunc(list, func(member any) bool { return reflect.DeepEqual(member, value) })
}
