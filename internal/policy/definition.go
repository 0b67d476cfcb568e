package policy

import (
	"errors"
	"fmt"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Definition is what a template says of the kind of its constraints.
type Definition struct {
	Kind       string
	ShortNames []string
	// Parameters is the structural schema of spec.parameters, or nil if there are none.
	Parameters *apiextensionsv1.JSONSchemaProps
}

// DefinitionOf reads a ConstraintTemplate, whether or not its code compiles.
func DefinitionOf(template *unstructured.Unstructured) (Definition, error) {
	var parsed templateObject
	if _, err := decode(template.Object, &parsed); err != nil {
		return Definition{}, err
	}
	crd := parsed.Spec.CRD.Spec
	definition := Definition{Kind: crd.Names.Kind, Parameters: crd.Validation.Schema}
	if template.GetName() != strings.ToLower(definition.Kind) {
		return definition, errors.New("metadata.name must be spec.crd.spec.names.kind in lower case")
	}
	definition.ShortNames, _, _ = unstructured.NestedStringSlice(template.Object, "spec", "crd", "spec", "names", "shortNames")
	legacy := template.GroupVersionKind().Version != "v1"
	if crd.Validation.LegacySchema != nil {
		legacy = *crd.Validation.LegacySchema
	}
	if legacy && definition.Parameters == nil {
		definition.Parameters = &apiextensionsv1.JSONSchemaProps{}
	}
	// This loosens a legacy schema in place.
	if _, err := newParameterSchema(definition.Parameters, legacy); err != nil {
		return definition, fmt.Errorf("spec.crd.spec.validation.openAPIV3Schema: %w", err)
	}
	return definition, nil
}
