package policy

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/utils/ptr"

	"github.com/shardkeeper/shardkeeper/internal/policy/strict"
)

// Definition is the part of a ConstraintTemplate that defines the CRD of its constraints.
type Definition struct {
	Kind       string
	ShortNames []string
	// Parameters is the structural schema of spec.parameters, or nil if there are none.
	Parameters *apiextensionsv1.JSONSchemaProps
}

// DefinitionOf reads a ConstraintTemplate, whether or not its code compiles.
func DefinitionOf(template *unstructured.Unstructured) (Definition, error) {
	var parsed templateObject
	if _, err := strict.Decode(template.Object, &parsed); err != nil {
		return Definition{}, err
	}
	crd := parsed.Spec.CRD.Spec
	definition := Definition{Kind: crd.Names.Kind}
	if template.GetName() != strings.ToLower(definition.Kind) {
		return definition, errors.New("metadata.name must be spec.crd.spec.names.kind in lower case")
	}
	definition.ShortNames, _, _ = unstructured.NestedStringSlice(template.Object, "spec", "crd", "spec", "names", "shortNames")
	if _, err := parsed.parameterSchema(template); err != nil {
		return definition, err
	}
	definition.Parameters = parsed.Spec.CRD.Spec.Validation.Schema
	return definition, nil
}

// parameterSchema compiles the schema of spec.parameters. It first loosens a legacy schema in place.
// A schema is legacy if the template says so, or by default before v1.
func (t *templateObject) parameterSchema(source *unstructured.Unstructured) (*parameterSchema, error) {
	validation := &t.Spec.CRD.Spec.Validation
	if ptr.Deref(validation.LegacySchema, source.GroupVersionKind().Version != "v1") {
		validation.Schema = cmp.Or(validation.Schema, &apiextensionsv1.JSONSchemaProps{})
		preserveUnknown(validation.Schema)
	}
	schema, err := newParameterSchema(validation.Schema)
	if err != nil {
		return nil, fmt.Errorf("spec.crd.spec.validation.openAPIV3Schema: %w", err)
	}
	return schema, nil
}
