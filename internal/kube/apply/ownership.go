package apply

import (
	"encoding/json"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kjson "sigs.k8s.io/json"
)

// ownership says who has set one value of a live object. It is read from metadata.managedFields, which also shows the keys of
// lists, so no schema is needed.
type ownership struct {
	// deployer and others are nodes of FieldsV1 trees: that of whoever applies the manifests, and that of everyone else.
	// A node is nil if they own nothing here, and empty if they own the value as a whole.
	deployer, others fields
	// lastApplied is the value in kubectl's annotation, or nil.
	lastApplied any
	// clientSide means that lastApplied has all that the deployer's manifest had.
	clientSide bool
	// mayOwnDefaults means that nothing tells the fields of the deployer's manifest from their defaults.
	mayOwnDefaults bool
	// defaults is the value in the manifest with its defaults, or nil. It is set only if helmPatch is.
	defaults any
	// helmPatch means that the deployer is Helm 3, which patches as a client-side apply does, but leaves no annotation.
	helmPatch bool
}

// likelihood ranks a field manager as the one that applies an object's manifest. Zero rules it out.
func likelihood(entry metav1.ManagedFieldsEntry) int {
	deployers := []string{
		"kubectl", "kubectl-client-side-apply", "kubectl-create", "kubectl-replace", "before-first-apply", "helm",
		"helm-controller", "kustomize-controller", "argocd-controller", "argocd-application-controller",
	}
	switch name := entry.Manager; {
	case entry.Subresource != "":
		return 0
	case slices.Contains(deployers, name):
		return 3
	case strings.HasPrefix(name, "kube-") || strings.HasPrefix(name, "kubectl-") || name == "kubelet":
		return 0
	case entry.Operation == metav1.ManagedFieldsOperationApply:
		return 2
	}
	return 1
}

func ownersOf(live *unstructured.Unstructured) (o ownership) {
	entries := live.GetManagedFields()
	trees, best := make([]fields, len(entries)), -1
	for i, entry := range entries {
		if entry.FieldsV1 != nil {
			encoded, _ := entry.FieldsV1.MarshalJSON()
			_ = json.Unmarshal(encoded, &trees[i])
		}
		// Of two managers that are not known, the one that owns more has probably created the object.
		if rank := likelihood(entry); rank > 0 &&
			(best < 0 || rank > likelihood(entries[best]) || (rank == likelihood(entries[best]) && size(trees[i]) > size(trees[best]))) {
			best = i
		}
	}
	o.clientSide = true
	for i, entry := range entries {
		// Known deployers count as one, since a move from one to another leaves each with some fields.
		if i == best || likelihood(entry) == 3 {
			o.deployer = union(o.deployer, trees[i])
			serverSide := entry.Operation == metav1.ManagedFieldsOperationApply
			o.mayOwnDefaults = o.mayOwnDefaults || !serverSide
			o.helmPatch = o.helmPatch || (!serverSide && strings.HasPrefix(entry.Manager, "helm"))
			// These leave an earlier annotation behind.
			o.clientSide = o.clientSide && !serverSide && !strings.HasPrefix(entry.Manager, "helm")
		} else {
			o.others = union(o.others, trees[i])
		}
	}
	// Once the deployer has moved to server-side apply, the old record no longer says how it applies.
	o.helmPatch = o.helmPatch && !slices.ContainsFunc(entries, func(entry metav1.ManagedFieldsEntry) bool {
		return likelihood(entry) == 3 && entry.Operation == metav1.ManagedFieldsOperationApply
	})
	var applied fields
	annotation := []byte(live.GetAnnotations()[corev1.LastAppliedConfigAnnotation])
	if o.clientSide = o.clientSide && kjson.UnmarshalCaseSensitivePreserveInts(annotation, &applied) == nil; o.clientSide {
		o.lastApplied, o.mayOwnDefaults = withoutServerFields(&unstructured.Unstructured{Object: applied}).Object, false
	} else if len(entries) == 0 {
		// With no record, the manifest is taken to have set everything.
		o.lastApplied, o.mayOwnDefaults = withoutServerFields(live.DeepCopy()).Object, true
	}
	return o
}

// addDeployersMetadata copies the labels and annotations that are set in the deployer's name, and that are in no manifest.
func addDeployersMetadata(wanted, live *unstructured.Unstructured) {
	byArgo := slices.ContainsFunc(live.GetManagedFields(),
		func(e metav1.ManagedFieldsEntry) bool { return strings.HasPrefix(e.Manager, "argocd") })
	for _, field := range []string{"labels", "annotations"} {
		for key, value := range child(live.Object, "metadata", field) {
			domain, _, _ := strings.Cut(key, "/")
			if domain == "meta.helm.sh" || (key == "app.kubernetes.io/managed-by" && value == "Helm") ||
				(field == "labels" && strings.HasSuffix(domain, ".toolkit.fluxcd.io")) ||
				key == "argocd.argoproj.io/tracking-id" || (key == "app.kubernetes.io/instance" && byArgo) ||
				key == appsv1.DeprecatedTemplateGeneration {
				fill(ensure(wanted.Object, "metadata", field), "", fields{key: value})
			}
		}
	}
}

func size(tree fields) (n int) {
	for name := range tree {
		n += 1 + size(child(tree, name))
	}
	return n
}

func union(a, b fields) fields {
	if a == nil {
		return b
	}
	for name := range b {
		a[name] = union(child(a, name), child(b, name))
	}
	return a
}

// at descends by one step of a FieldsV1 tree.
func (o ownership) at(step string, lastApplied, defaults any) ownership {
	o.deployer, o.others, o.lastApplied, o.defaults = child(o.deployer, step), child(o.others, step), lastApplied, defaults
	return o
}

func (o ownership) field(name string, live any) ownership {
	applied, _ := o.lastApplied.(fields)
	defaults, _ := o.defaults.(fields)
	next := o.at("f:"+name, applied[name], defaults[name])
	// A map that was empty when it was set is recorded like an atomic one.
	if isFilledByAdmission(name, live) && next.isAtomic() {
		next.deployer, next.others = fields{".": fields{}}, nil
	}
	return next
}

// isFilledByAdmission reports whether a field usually gets keys from admission. Nobody owns those, and they would come back.
func isFilledByAdmission(name string, live any) bool {
	_, isMap := live.(fields)
	return isMap && slices.Contains([]string{"metadata", "labels", "annotations", "resources", "securityContext"}, name)
}

// isAtomic reports whether a value is replaced as a whole.
func (o ownership) isAtomic() bool {
	return (o.deployer != nil || o.others != nil) && len(o.deployer)+len(o.others) == 0
}

// wasApplied reports whether the deployer's last manifest had the value, or a part of it.
func (o ownership) wasApplied() bool {
	return o.lastApplied != nil || (!o.clientSide && o.deployer != nil)
}

// isPatchedToNull reports whether a value that the manifest no longer has goes as a whole, with what others have added to it.
func (o ownership) isPatchedToNull() bool {
	return (o.clientSide && o.lastApplied != nil) || (o.helmPatch && ownsMoreThan(o.deployer, o.defaults))
}

// ownsMoreThan reports whether a FieldsV1 tree has a member that is no default, and so must have come from a manifest.
func ownsMoreThan(tree fields, defaults any) bool {
	inDefaults, _ := defaults.(fields)
	for step := range tree {
		name, isField := strings.CutPrefix(step, "f:")
		if (step != "." && isEmpty(defaults)) ||
			(isField && (inDefaults[name] == nil || ownsMoreThan(child(tree, step), inDefaults[name]))) {
			return true
		}
	}
	return false
}

// isDroppable reports whether a value goes when the manifest no longer has it. It stays if another manager has set it too.
func (o ownership) isDroppable() bool {
	return o.lastApplied != nil || (o.wasApplied() && (o.others == nil || (o.deployer["."] != nil && o.others["."] == nil)))
}
