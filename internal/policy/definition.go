package policy

import (
	"errors"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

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
