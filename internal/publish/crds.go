package publish

import (
	"context"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/kube/crd"
	"github.com/shardkeeper/shardkeeper/internal/kube/writer"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

const (
	ownersField writer.Field = "metadata ownerReferences"
	// constraintLabel is how Gatekeeper's tools find the kinds of constraints.
	constraintLabel = "gatekeeper.sh/constraint"
)

// crdReconciler is the duty that keeps the policy CRDs, and the status of templates.
type crdReconciler struct {
	*TermPublisher
	own *ownedCache
	// wanted was worked out for this set.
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

func newCRDReconciler(ctx context.Context, t *TermPublisher, running *sync.WaitGroup) *crdReconciler {
	fields := []writer.Field{ownersField, writer.Label(constraintLabel)}
	for field := range newDesiredCRD(crd.Spec{}).desired.Values {
		fields = append(fields, field)
	}
	return &crdReconciler{TermPublisher: t, own: newOwnedCache(ctx, running, t.config.Cluster, crdResource(), fields...)}
}

func newDesiredCRD(spec crd.Spec) desiredCRD {
	return desiredCRD{kind: schema.GroupKind{Group: spec.Group, Kind: spec.Names.Kind}, desired: writer.Desired{
		Target: writer.Target{Type: writer.CRDs, Resource: crdResource(), Key: object.Key{Name: crd.Name(spec)}},
		Create: true,
		Values: map[writer.Field]writer.Value{
			"spec group": writer.ValueOf(spec.Group), "spec scope": writer.ValueOf(spec.Scope), "spec versions": writer.ValueOf(spec.Versions),
			"spec names kind": writer.ValueOf(spec.Names.Kind), "spec names listKind": writer.ValueOf(spec.Names.ListKind),
			"spec names plural": writer.ValueOf(spec.Names.Plural), "spec names singular": writer.ValueOf(spec.Names.Singular),
			"spec names shortNames": writer.ValueOf(spec.Names.ShortNames), "spec names categories": writer.ValueOf(spec.Names.Categories),
		},
	}}
}

func (d *crdReconciler) reconcile(ctx context.Context, r *round) error {
	if d.set != r.Set {
		d.plan(r)
	}
	served := map[schema.GroupKind]bool{}
	for _, resource := range r.Catalog.Resources {
		served[resource.GroupKind()] = true
	}
	health := d.own.state()
	if d.notes.set("CRDs", unreadable("CRDs", health)...); health.Synced {
		d.own.takeChanged()
		own := d.own.in("")
		for _, wanted := range d.wanted {
			// A kind that is served by a CRD without our label is someone else's.
			if found := own[wanted.desired.Name]; found.Exists() || !served[wanted.kind] {
				d.writer.Ensure(ctx, wanted.desired, found.Observed)
			}
		}
	}
	for _, t := range r.templates {
		if t.live != nil {
			d.writeStatus(ctx, t, served)
		}
	}
	return nil
}

// plan leaves the removal of a CRD, and so of its constraints, to the garbage collector.
func (d *crdReconciler) plan(r *round) {
	d.set, d.wanted = r.Set, nil
	for _, spec := range crd.PolicyKinds() {
		d.wanted = append(d.wanted, newDesiredCRD(spec))
	}
	relevant := map[writer.Target]bool{}
	for _, t := range r.templates {
		if t.live == nil || t.document.GetDeletionTimestamp() != nil {
			continue
		}
		relevant[t.live.target] = true
		defined, err := policy.DefinitionOf(t.document)
		if err != nil {
			// The template is broken, and its status says how.
			continue
		}
		wanted := newDesiredCRD(crd.ForConstraints(defined))
		wanted.desired.Values[writer.Label(constraintLabel)] = writer.ValueOf("yes")
		wanted.desired.Values[ownersField] = writer.ValueOf([]metav1.OwnerReference{{
			APIVersion: t.document.GetAPIVersion(), Kind: t.document.GetKind(), Name: t.document.GetName(), UID: t.document.GetUID(), Controller: new(true),
		}})
		d.wanted = append(d.wanted, wanted)
	}
	for _, wanted := range d.wanted {
		relevant[wanted.desired.Target] = true
	}
	for _, t := range []writer.Type{writer.CRDs, writer.Templates} {
		d.writer.Forget(t, func(target writer.Target) bool { return !relevant[target] })
	}
}

func (d *crdReconciler) writeStatus(ctx context.Context, t policyObject, served map[schema.GroupKind]bool) {
	hasKind := slices.ContainsFunc(d.wanted, func(w desiredCRD) bool {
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
	d.writer.Ensure(ctx, t.live.desiredStatus(values), t.live.observed)
}
