// Package crd defines Gatekeeper's policy CRDs, for a cluster that has no Gatekeeper, and the CRD of Exemptions.
// Installing them is left to callers.
//
// The schemas check types and keep unknown fields. Pruning a misspelled field would silently change a policy, whereas
// the audit reports it as a gap.
package crd

import (
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/policy/externaldata"
)

// Spec is a CRD's spec.
type Spec = apiextensionsv1.CustomResourceDefinitionSpec

// Name returns the name that the API server requires a CRD to have.
func Name(spec Spec) string { return spec.Names.Plural + "." + spec.Group }

// PolicyKinds defines ConstraintTemplates, Config, SyncSets, ExpansionTemplates and Providers.
func PolicyKinds() []Spec {
	config := define("config.gatekeeper.sh", "Config", "configs", version("v1alpha1", fields{
		"match": list(open(fields{"excludedNamespaces": list(text()), "processes": list(text())})),
		"sync":  open(fields{"syncOnly": list(kind())}),
	}))
	config.Scope = apiextensionsv1.NamespaceScoped
	expansion := fields{
		"applyTo":        list(open(fields{"groups": list(text()), "versions": list(text()), "kinds": list(text())})),
		"templateSource": text(), "generatedGVK": kind(), "enforcementAction": text(),
	}
	provider := fields{"url": text(), "timeout": {Type: "integer"}, "caBundle": text()}
	return []Spec{
		define(policy.TemplateGroup, "ConstraintTemplate", "constrainttemplates",
			version("v1", template("false")), version("v1beta1", template("true")), version("v1alpha1", template("true"))),
		config,
		define("syncset.gatekeeper.sh", "SyncSet", "syncsets", version("v1alpha1", fields{"gvks": list(kind())})),
		// Gatekeeper's plural has no s, and its own CRD must be able to replace this one.
		define("expansion.gatekeeper.sh", "ExpansionTemplate", "expansiontemplate",
			version("v1alpha1", expansion), version("v1beta1", expansion)),
		define(externaldata.Group, "Provider", "providers", version("v1beta1", provider), version("v1alpha1", provider)),
	}
}

// Connections defines the kind that says where violations are exported to.
func Connections() Spec {
	spec := define("connection.gatekeeper.sh", "Connection", "connections",
		version("v1alpha1", fields{"driver": text(), "config": open(nil)}))
	spec.Scope = apiextensionsv1.NamespaceScoped
	return spec
}

// template returns the spec fields of a ConstraintTemplate. The default for legacySchema differs by version, so that a
// template of an old version keeps its meaning once it is stored as v1.
func template(legacySchema string) fields {
	validation := open(fields{"legacySchema": defaulting(schema{Type: "boolean"}, legacySchema), "openAPIV3Schema": open(nil)})
	return fields{
		"crd": open(fields{"spec": open(fields{
			"names":      open(fields{"kind": text(), "shortNames": list(text())}),
			"validation": defaulting(validation, "{}"),
		})}),
		"targets": list(open(fields{
			"target": text(), "rego": text(), "libs": list(text()), "code": list(open(fields{"engine": text()})),
		})),
	}
}

// ForConstraints defines the constraint kind that a template declares.
func ForConstraints(definition policy.Definition) Spec {
	spec := fields{
		"enforcementAction":        defaulting(text(), `"deny"`),
		"scopedEnforcementActions": list(open(fields{"action": text(), "enforcementPoints": list(open(fields{"name": text()}))})),
		"match":                    matchSchema(),
	}
	if definition.Parameters != nil {
		spec["parameters"] = *definition.Parameters
	}
	defined := define(policy.ConstraintGroup, definition.Kind, strings.ToLower(definition.Kind),
		version("v1beta1", spec), version("v1alpha1", spec))
	defined.Names.ShortNames = definition.ShortNames
	defined.Names.Categories = []string{"constraint", "constraints"}
	for i := range defined.Versions {
		defined.Versions[i].AdditionalPrinterColumns = []apiextensionsv1.CustomResourceColumnDefinition{
			{Name: "enforcement-action", Type: "string", JSONPath: ".spec.enforcementAction"},
			{Name: "total-violations", Type: "integer", JSONPath: ".status.totalViolations"},
			{Name: "gap", Type: "string", JSONPath: ".status.auditGaps[0]"},
		}
	}
	return defined
}

func matchSchema() schema {
	return open(fields{
		"kinds": list(open(fields{"apiGroups": list(text()), "kinds": list(text())})),
		"scope": text(), "name": text(), "source": text(), "namespaces": list(text()), "excludedNamespaces": list(text()),
		"labelSelector": open(nil), "namespaceSelector": open(nil),
	})
}

// define returns a cluster-scoped kind, which is stored in its first version.
func define(group, kind, plural string, versions ...apiextensionsv1.CustomResourceDefinitionVersion) Spec {
	versions[0].Storage = true
	return Spec{
		Group: group, Scope: apiextensionsv1.ClusterScoped, Versions: versions,
		Names: apiextensionsv1.CustomResourceDefinitionNames{
			Kind: kind, ListKind: kind + "List", Plural: plural, Singular: strings.ToLower(kind),
		},
	}
}

func version(name string, spec fields) apiextensionsv1.CustomResourceDefinitionVersion {
	return apiextensionsv1.CustomResourceDefinitionVersion{
		Name: name, Served: true,
		Subresources: &apiextensionsv1.CustomResourceSubresources{Status: &apiextensionsv1.CustomResourceSubresourceStatus{}},
		Schema: &apiextensionsv1.CustomResourceValidation{
			OpenAPIV3Schema: new(open(fields{"spec": open(spec), "status": open(nil)})),
		},
	}
}

type (
	schema = apiextensionsv1.JSONSchemaProps
	fields = map[string]schema
)

func text() schema { return schema{Type: "string"} }
func kind() schema { return open(fields{"group": text(), "version": text(), "kind": text()}) }

// open is an object that also keeps unknown fields.
func open(known fields) schema {
	return schema{Type: "object", Properties: known, XPreserveUnknownFields: new(true)}
}

func list(item schema) schema {
	return schema{Type: "array", Items: &apiextensionsv1.JSONSchemaPropsOrArray{Schema: &item}}
}

func defaulting(s schema, value string) schema {
	s.Default = &apiextensionsv1.JSON{Raw: []byte(value)}
	return s
}
