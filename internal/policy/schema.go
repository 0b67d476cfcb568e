package policy

import (
	"cmp"
	"fmt"
	"strings"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/defaulting"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/pruning"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/validation"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"
)

// parameterSchema does to spec.parameters what the API server would do with the
// constraint's CRD, so that files and a cluster give the same verdicts.
type parameterSchema struct {
	// declared is the schema of spec.parameters itself, or nil if there is none.
	declared   *apiextensionsv1.JSONSchemaProps
	structural *schema.Structural
	validator  validation.SchemaValidator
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

func newParameterSchema(parameters *apiextensionsv1.JSONSchemaProps) (*parameterSchema, error) {
	// The root represents the constraint's spec, so that defaults apply at the right depth.
	root := apiextensionsv1.JSONSchemaProps{Type: "object"}
	if parameters != nil {
		root.Properties = map[string]apiextensionsv1.JSONSchemaProps{"parameters": *parameters}
	}
	var internal apiextensions.JSONSchemaProps
	if err := apiextensionsv1.Convert_v1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(&root, &internal, nil); err != nil {
		return nil, err
	}
	structural, err := schema.NewStructural(&internal)
	if err != nil {
		return nil, err
	}
	if errs := schema.ValidateStructural(nil, structural); len(errs) > 0 {
		return nil, fmt.Errorf("the schema is not structural: %w", errs.ToAggregate())
	}
	validator, _, err := validation.NewSchemaValidator(&internal)
	if err != nil {
		return nil, err
	}
	return &parameterSchema{declared: parameters, structural: structural, validator: validator}, nil
}

// preserveUnknown loosens a legacy schema: maps and untyped values accept any
// field, and lists with no item schema accept any item.
func preserveUnknown(node *apiextensionsv1.JSONSchemaProps) {
	if node.Type == "" || node.Type == "object" {
		node.XPreserveUnknownFields = new(true)
	}
	if node.Type == "array" && (node.Items == nil || node.Items.Schema == nil) {
		node.Items = &apiextensionsv1.JSONSchemaPropsOrArray{Schema: &apiextensionsv1.JSONSchemaProps{}}
	}
	for name, property := range node.Properties {
		preserveUnknown(&property)
		node.Properties[name] = property
	}
	if node.Items != nil && node.Items.Schema != nil {
		preserveUnknown(node.Items.Schema)
	}
	if node.AdditionalProperties != nil && node.AdditionalProperties.Schema != nil {
		preserveUnknown(node.AdditionalProperties.Schema)
	}
}

// apply validates the parameters in spec, and fills in their defaults.
func (s *parameterSchema) apply(spec map[string]any) error {
	root := map[string]any{}
	if parameters := spec["parameters"]; parameters != nil {
		root["parameters"] = parameters
	}
	unknown := pruning.PruneWithOptions(root, s.structural, false, schema.UnknownFieldPathOptions{TrackUnknownFieldPaths: true})
	if len(unknown) > 0 {
		return fmt.Errorf("the template's schema has no field spec.%s", strings.Join(unknown, ", spec."))
	}
	defaulting.PruneNonNullableNullsWithoutDefaults(root, s.structural)
	defaulting.Default(root, s.structural)
	if errs := validation.ValidateCustomResource(field.NewPath("spec"), root, s.validator); len(errs) > 0 {
		return errs.ToAggregate()
	}
	spec["parameters"] = root["parameters"]
	if spec["parameters"] == nil {
		delete(spec, "parameters")
	}
	return nil
}
