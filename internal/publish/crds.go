package publish

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/kube/crd"
	"github.com/shardkeeper/shardkeeper/internal/kube/writer"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

const (
	ownersField writer.Field = "metadata ownerReferences"
	// constraintLabel is how Gatekeeper's tools find the CRDs of constraints.
	constraintLabel = "gatekeeper.sh/constraint"
)

// crdReconciler creates and updates the policy CRDs, and writes the status of templates.
type crdReconciler struct {
	*TermPublisher
	owned *ownedCache
	// wanted is computed once for each policy set.
	set    *policy.Set
	wanted []desiredCRD
}

type desiredCRD struct {
	kind    schema.GroupKind
	desired writer.Desired
}

func crdResource() object.Resource {
	return object.Resource{
		Kind:   object.Kind{Group: "apiextensions.k8s.io", Version: "v1", Kind: "CustomResourceDefinition"},
		Plural: "customresourcedefinitions", Watchable: true,
	}
}

func newCRDReconciler(ctx context.Context, p *TermPublisher) *crdReconciler {
	fields := []writer.Field{ownersField, writer.Label(constraintLabel)}
	for field := range newDesiredCRD(crd.Spec{}).desired.Values {
		fields = append(fields, field)
	}
	return &crdReconciler{TermPublisher: p, owned: p.newOwnedCache(ctx, crdResource(), fields...)}
}

func newDesiredCRD(spec crd.Spec) desiredCRD {
	return desiredCRD{kind: schema.GroupKind{Group: spec.Group, Kind: spec.Names.Kind}, desired: writer.Desired{
		Target: writer.Target{Type: writer.CRDs, Resource: crdResource(), Key: object.Key{Name: crd.Name(spec)}},
		Create: true,
		Values: map[writer.Field]writer.Value{
			"spec group":            writer.ValueOf(spec.Group),
			"spec scope":            writer.ValueOf(spec.Scope),
			"spec versions":         writer.ValueOf(spec.Versions),
			"spec names kind":       writer.ValueOf(spec.Names.Kind),
			"spec names listKind":   writer.ValueOf(spec.Names.ListKind),
			"spec names plural":     writer.ValueOf(spec.Names.Plural),
			"spec names singular":   writer.ValueOf(spec.Names.Singular),
			"spec names shortNames": writer.ValueOf(spec.Names.ShortNames),
			"spec names categories": writer.ValueOf(spec.Names.Categories),
		},
	}}
}

func (c *crdReconciler) reconcile(ctx context.Context, r *round) error {
	if c.set != r.Set {
		c.plan(r)
	}
	served := map[schema.GroupKind]bool{}
	for _, resource := range r.Catalog.Resources {
		served[resource.GroupKind()] = true
	}
	if c.synced("CRDs", c.owned) {
		// Every CRD is checked in every round, so the changes are only cleared.
		c.owned.takeChanged()
		owned := c.owned.in("")
		for _, wanted := range c.wanted {
			// A kind that is served by a CRD without our label belongs to someone else, such as Gatekeeper.
			if found := owned[wanted.desired.Name]; found.Exists() || !served[wanted.kind] {
				c.writer.Ensure(ctx, wanted.desired, found.Observed)
			}
		}
	}
	for _, t := range r.templates {
		if t.live != nil {
			c.writeStatus(ctx, t, served)
		}
	}
	return nil
}

// plan computes the wanted CRDs. It deletes none: a template owns its CRD, so the garbage collector removes that, and
// with it the constraints.
func (c *crdReconciler) plan(r *round) {
	c.set = r.Set
	c.wanted = nil
	for _, spec := range crd.PolicyKinds() {
		c.wanted = append(c.wanted, newDesiredCRD(spec))
	}
	c.wanted = append(c.wanted, newDesiredCRD(crd.Exemptions()))
	if c.config.Export.Enabled {
		c.wanted = append(c.wanted, newDesiredCRD(crd.Connections()))
	}
	relevant := map[writer.Target]bool{}
	for _, t := range r.templates {
		if t.live == nil || t.document.GetDeletionTimestamp() != nil {
			continue
		}
		relevant[t.live.target] = true
		defined, err := policy.DefinitionOf(t.document)
		if err != nil {
			// The template is invalid, which writeStatus reports.
			continue
		}
		wanted := newDesiredCRD(crd.ForConstraints(defined))
		wanted.desired.Values[writer.Label(constraintLabel)] = writer.ValueOf("yes")
		wanted.desired.Values[ownersField] = writer.ValueOf([]metav1.OwnerReference{{
			APIVersion: t.document.GetAPIVersion(), Kind: t.document.GetKind(),
			Name: t.document.GetName(), UID: t.document.GetUID(), Controller: new(true),
		}})
		c.wanted = append(c.wanted, wanted)
	}
	for _, wanted := range c.wanted {
		relevant[wanted.desired.Target] = true
	}
	for _, t := range []writer.Type{writer.CRDs, writer.Templates} {
		c.writer.Forget(t, func(target writer.Target) bool { return !relevant[target] })
	}
}

func (c *crdReconciler) writeStatus(ctx context.Context, t policyObject, served map[schema.GroupKind]bool) {
	hasKind := slices.ContainsFunc(c.wanted, func(w desiredCRD) bool {
		return w.desired.Name == t.document.GetName()+"."+policy.ConstraintGroup && served[w.kind]
	})
	if !hasKind && len(t.ownGaps) == 0 {
		return
	}
	values := map[writer.Field]writer.Value{byPodField: t.live.byPod(t.ownGaps)}
	// As in Gatekeeper, created never goes back to false.
	if len(t.ownGaps) == 0 {
		values[createdField] = writer.ValueOf(true)
	}
	c.writer.Ensure(ctx, t.live.desiredStatus(values), t.live.observed)
}
