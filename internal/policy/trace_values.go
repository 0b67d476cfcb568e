package policy

import (
	"iter"
	"maps"

	"github.com/shardkeeper/shardkeeper/internal/model/fieldmask"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy/engine"
	"github.com/shardkeeper/shardkeeper/internal/policy/inventory"
)

// maxValues bounds Trace.Values.
const maxValues = 500

// Hidden stands in for a value of a Secret.
const Hidden = "(hidden)"

// addValues lists the parameters, and the values that the analysis says the code can read of the review and of other objects.
func (c *Constraint) addValues(s *subject, others map[string]any) {
	reads := c.analyse(s.review.Kind())
	add := func(values iter.Seq[fieldmask.Value]) {
		for value := range values {
			if len(s.Values) < maxValues {
				s.Values = append(s.Values, value)
			} else {
				s.Omitted++
			}
		}
	}
	if parameters, isMap := c.parameters.(map[string]any); isMap {
		add((&fieldmask.Mask{Items: fieldmask.Everything()}).Values("parameters", parameters))
	}
	inputs := c.bindingInputs(&s.review.Input)
	if inputs.Skipped != "" {
		s.Notes = append(s.Notes, inputs.Skipped)
		return
	}
	for _, o := range inputs.Parameters {
		add(inputs.ParameterFields.Values("params("+o.String()+")", shown(o.Content.Object)))
	}
	fields := maps.Clone(s.review.Fields())
	if inputs.Converted != nil {
		fields[engine.FieldObject] = inputs.Converted.Content.Object
	}
	for _, name := range []string{engine.FieldName, engine.FieldNamespace, engine.FieldObject, engine.FieldNamespaceObject} {
		value, mask := fields[name], reads.Results.Field(name)
		if whole, isObject := value.(map[string]any); isObject {
			value = shown(whole)
		}
		// Every mask of Rego has the existence of each of these, which tells users nothing.
		if value != nil && !(&fieldmask.Mask{}).Covers(mask) {
			add(mask.Values(name, value))
		}
	}
	if len(others) > 0 && reads.Inventory != nil {
		hideSecretsIn(others)
		add(reads.Inventory.Values("inventory", others))
	}
}

// shown returns an object as it may be shown.
func shown(o map[string]any) map[string]any {
	if kind := object.SecretKind(); o["kind"] == kind.Kind && o["apiVersion"] == kind.APIVersion() {
		return withoutContents(o)
	}
	return o
}

// withoutContents keeps the keys of a Secret. It hides annotations too, because several tools copy the contents into one.
func withoutContents(secret map[string]any) map[string]any {
	hide := func(parent map[string]any, name string) {
		if values, isMap := parent[name].(map[string]any); isMap {
			hidden := make(map[string]any, len(values))
			for key := range values {
				hidden[key] = Hidden
			}
			parent[name] = hidden
		} else if parent[name] != nil {
			parent[name] = Hidden
		}
	}
	secret = maps.Clone(secret)
	hide(secret, "data")
	hide(secret, "stringData")
	if metadata, isMap := secret["metadata"].(map[string]any); isMap {
		metadata = maps.Clone(metadata)
		hide(metadata, "annotations")
		secret["metadata"] = metadata
	}
	return secret
}

// hideSecretsIn changes a copy of data.inventory in place. It goes by the path, since the objects may be pruned of their kind.
func hideSecretsIn(tree map[string]any) {
	child := func(parent any, name string) map[string]any {
		fields, _ := parent.(map[string]any)
		found, _ := fields[name].(map[string]any)
		return found
	}
	kind := object.SecretKind()
	for _, versions := range child(tree, inventory.NamespaceScope) {
		secrets := child(child(versions, kind.APIVersion()), kind.Kind)
		for name := range secrets {
			secrets[name] = withoutContents(child(secrets, name))
		}
	}
}
