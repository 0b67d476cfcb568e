package policy

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/shardkeeper/shardkeeper/internal/model/fieldmask"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// MayExposeSecrets reports whether the constraint's findings on a resource can hold the contents of a Secret.
func (c *Constraint) MayExposeSecrets(resource object.Resource) bool {
	secrets := object.Resource{Kind: object.SecretKind(), Namespaced: true}
	if c.Err != nil {
		// What it read when it made its stale findings is not known.
		return resource.Kind == secrets.Kind
	}
	read := &fieldmask.Mask{}
	if resource.Kind == secrets.Kind {
		c.AddToMasks(secrets, read, &fieldmask.Mask{})
	}
	if c.Needs.ReadsInventoryOf(secrets) {
		read.Merge(ObjectMask(c.InventoryMask([]object.Resource{resource}), secrets))
	}
	read.Normalize()
	// kubectl apply copies the contents into an annotation.
	return read.Field("data") != nil || read.Field("metadata").Field("annotations").Field(corev1.LastAppliedConfigAnnotation) != nil
}
