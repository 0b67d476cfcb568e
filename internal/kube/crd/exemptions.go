package crd

import (
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/shardkeeper/shardkeeper/internal/policy/triage"
)

// Exemptions defines Shardkeeper's own kind. It is cluster-scoped, so that a tenant cannot excuse itself.
func Exemptions() Spec {
	constraint := open(fields{"kind": text(), "name": text()})
	constraint.Required = []string{"kind"}
	constraints := list(constraint)
	constraints.MinItems = new(int64(1))
	served := version(triage.Version, fields{
		"constraints": keepingNulls(constraints),
		"match":       keepingNulls(matchSchema()),
		"reason":      {Type: "string", MinLength: new(int64(1)), MaxLength: new(int64(triage.MaxReasonBytes))},
		"expiresAt":   {Type: "string", Format: "date-time"},
	})
	root := served.Schema.OpenAPIV3Schema
	spec := root.Properties["spec"]
	spec.Required = []string{"constraints", "reason", "expiresAt"}
	root.Properties, root.Required, served.Subresources = fields{"spec": spec}, []string{"spec"}, nil
	served.AdditionalPrinterColumns = []apiextensionsv1.CustomResourceColumnDefinition{
		{Name: "expires-at", Type: "string", JSONPath: ".spec.expiresAt"},
		{Name: "reason", Type: "string", JSONPath: ".spec.reason"},
	}
	return define(triage.Group, triage.ExemptionKind, triage.ExemptionPlural, served)
}

// keepingNulls stops the API server from dropping a field whose value is missing. A match without it would cover more.
func keepingNulls(s schema) schema {
	s.Nullable = true
	for name, property := range s.Properties {
		s.Properties[name] = keepingNulls(property)
	}
	if s.Items != nil {
		s.Items.Schema = new(keepingNulls(*s.Items.Schema))
	}
	return s
}
