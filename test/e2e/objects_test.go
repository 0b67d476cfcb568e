package e2e

import (
	"fmt"
	"strings"
	"time"
)

// Labels for the functions below. The policy marked reports objects with the label bad.
const (
	good = ""
	bad  = "bad: x"
)

const (
	onConfigMaps = `kinds: [{apiGroups: [""], kinds: [ConfigMap]}]`
	onPods       = `kinds: [{apiGroups: [""], kinds: [Pod]}]`
	onIngresses  = `kinds: [{apiGroups: [networking.k8s.io], kinds: [Ingress]}]`

	markedRego = `violation[{"msg": "it is marked"}] { input.review.object.metadata.labels.bad }`
	uniqueRego = `violation[{"msg": msg}] {
		host := input.review.object.spec.rules[_].host
		data.inventory.namespace[namespace][_].Ingress[name].spec.rules[_].host == host
		[namespace, name] != [input.review.namespace, input.review.name]
		msg := sprintf("%s is also in %s", [host, namespace])
	}`
)

func template(kind, rego string) string {
	return fmt.Sprintf(`{apiVersion: templates.gatekeeper.sh/v1, kind: ConstraintTemplate, metadata: {name: %s},
		spec: {crd: {spec: {names: {kind: %s}}}, targets: [{target: admission.k8s.gatekeeper.sh, rego: %q}]}}`,
		strings.ToLower(kind), kind, "package test\n"+rego)
}

func constraint(kind, name, match string) string {
	return fmt.Sprintf(`{apiVersion: constraints.gatekeeper.sh/v1beta1, kind: %s, metadata: {name: %s}, spec: {match: {%s}}}`,
		kind, name, match)
}

// rule is a template with one constraint, which is named after it.
func rule(kind, rego, match string) string {
	return template(kind, rego) + "\n---\n" + constraint(kind, strings.ToLower(kind), match)
}

// marked finds the objects with the label bad.
func marked(match string) string { return rule("Marked", markedRego, match) }

// annotated adds annotations, such as "a: b, c: d", to the first object in a text.
func annotated(document, annotations string) string {
	return strings.Replace(document, "metadata: {", "metadata: {annotations: {"+annotations+"}, ", 1)
}

// exemption excuses the constraint marked.
func exemption(name, match string, expiresAt time.Time) string {
	return fmt.Sprintf(`{apiVersion: shardkeeper.io/v1alpha1, kind: Exemption, metadata: {name: %s},
		spec: {constraints: [{kind: Marked, name: marked}], match: {%s}, reason: it is moving, expiresAt: %q}}`,
		name, match, expiresAt.UTC().Format(time.RFC3339))
}

func config(spec string) string {
	return `{apiVersion: config.gatekeeper.sh/v1alpha1, kind: Config, metadata: {name: config, namespace: gatekeeper-system},
		spec: {` + spec + `}}`
}

// objectYAML returns an object in YAML. Its key is NAME or NAMESPACE/NAME.
func objectYAML(apiVersion, kind, key, labels string, fields ...string) string {
	place := "name: " + key
	if namespace, name, found := strings.Cut(key, "/"); found {
		place = fmt.Sprintf("namespace: %s, name: %s", namespace, name)
	}
	return fmt.Sprintf(`{apiVersion: %s, kind: %s, metadata: {%s, labels: {%s}}, %s}`, apiVersion,
		kind, place, labels, strings.Join(fields, ", "))
}

func namespace(name, labels string) string { return objectYAML("v1", "Namespace", name, labels) }
func configMap(key, labels string) string  { return objectYAML("v1", "ConfigMap", key, labels) }

func ingress(key, host string) string {
	return objectYAML("networking.k8s.io/v1", "Ingress", key, good, "spec: {rules: [{host: "+host+"}]}")
}

// crd returns a CRD whose schema accepts any content.
func crd(group, version, kind, plural, scope string) string {
	return fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: %[4]s.%[1]s},
		spec: {group: %[1]s, scope: %[5]s, names: {kind: %[3]s, plural: %[4]s}, versions: [{name: %[2]s, served: true, storage: true,
		schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`, group, version, kind, plural, scope)
}

// policyCRDs returns Gatekeeper's namespace, and CRDs for templates, Config and some kinds of constraints.
func policyCRDs(constraintKinds ...string) []string {
	all := []string{
		namespace("gatekeeper-system", good),
		crd("templates.gatekeeper.sh", "v1", "ConstraintTemplate", "constrainttemplates", "Cluster"),
		crd("config.gatekeeper.sh", "v1alpha1", "Config", "configs", "Namespaced"),
	}
	for _, kind := range constraintKinds {
		all = append(all, constraintCRD(kind))
	}
	return all
}

func constraintCRD(kind string) string {
	return crd("constraints.gatekeeper.sh", "v1beta1", kind, strings.ToLower(kind), "Cluster")
}

// grant returns a ClusterRole with these rules, bound to the user testbed.Limited.
func grant(rules ...string) string {
	const rbac = "rbac.authorization.k8s.io"
	return objectYAML(rbac+"/v1", "ClusterRole", "limited", good, "rules: ["+strings.Join(rules, ", ")+"]") + "\n---\n" +
		objectYAML(rbac+"/v1", "ClusterRoleBinding", "limited", good,
			"roleRef: {apiGroup: "+rbac+", kind: ClusterRole, name: limited}",
			"subjects: [{apiGroup: "+rbac+", kind: User, name: limited}]")
}

func allow(verbs, group, resource string) string {
	return fmt.Sprintf(`{apiGroups: [%q], resources: [%s], verbs: [%s]}`, group, resource, verbs)
}

// teams returns n namespaces with a bad ConfigMap in each, and their findings under marked.
func teams(n int) (objects, findings []string) {
	for i := range n {
		name := fmt.Sprintf("team-%d", i)
		objects = append(objects, namespace(name, good), configMap(name+"/cm", bad))
		findings = append(findings, "marked "+name+"/cm")
	}
	return objects, findings
}
