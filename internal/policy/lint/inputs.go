package lint

import (
	"reflect"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// inputs returns the shape of all that code in a language can read, as one record of its variables.
// CEL's compiler checks request and namespaceObject itself.
func (k *kindShapes) inputs(language Language, object, parameters *shape) *shape {
	switch language {
	case Rego:
		review := k.goTypes.of(reflect.TypeFor[admissionv1.AdmissionRequest]()).with(map[string]*shape{
			"object": object, "oldObject": object, "namespaceObject": k.goTypes.of(reflect.TypeFor[corev1.Namespace]()),
		})
		return recordOf(map[string]*shape{
			"input": recordOf(map[string]*shape{"review": review, "parameters": parameters}),
			"data":  recordOf(map[string]*shape{"inventory": k.inventory()}),
		})
	case TemplateCEL:
		spec := map[string]*shape{"parameters": parameters, "match": nil, "enforcementAction": nil, "scopedEnforcementActions": nil}
		return recordOf(map[string]*shape{
			"object": object, "oldObject": object, "request": nil,
			"variables": recordOf(map[string]*shape{"params": parameters}),
			"params":    k.anyKind().with(map[string]*shape{"spec": recordOf(spec)}),
		})
	default:
		return recordOf(map[string]*shape{"object": object, "oldObject": object, "request": nil, "params": parameters})
	}
}

// inventory has Gatekeeper's layout: cluster/APIVERSION/KIND/NAME and namespace/NAMESPACE/APIVERSION/KIND/NAME.
func (k *kindShapes) inventory() *shape {
	unknown := dictionaryOf(k.anyKind())
	versions := dictionaryOf(dictionaryOf(unknown))
	versions.byKey = func(apiVersion string) *shape {
		kinds := dictionaryOf(unknown)
		kinds.byKey = func(name string) *shape {
			kind := schema.FromAPIVersionAndKind(apiVersion, name).GroupKind()
			if k.builtin[kind.Group] != nil && len(k.versionsOf(kind)) == 1 {
				return dictionaryOf(k.versionsOf(kind)[0])
			}
			return unknown
		}
		return kinds
	}
	return recordOf(map[string]*shape{"cluster": versions, "namespace": dictionaryOf(versions)})
}
