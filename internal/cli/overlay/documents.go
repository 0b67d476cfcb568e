package overlay

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/audit"
	"github.com/shardkeeper/shardkeeper/internal/kube/apply"
	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

func crdKind() object.Kind {
	return object.Kind{Group: "apiextensions.k8s.io", Version: "v1", Kind: "CustomResourceDefinition"}
}

// crdResult has a nil CRD for a kind that has none.
type crdResult struct {
	crd *apply.CRD
	err error
}

func (b *builder) gap(code finding.Code, d manifest.Document, format string, args ...any) {
	b.problems = append(b.problems, finding.Gap(code, finding.File(d.Location()), format, args...))
}

// addCRDs reads the CRDs among the files, and adds the kinds that are new to the catalog.
func (b *builder) addCRDs() {
	b.catalog = b.Catalog
	b.catalog.Resources = slices.Clone(b.Catalog.Resources)
	for _, d := range b.Documents {
		if object.Kind(d.Object.GroupVersionKind()) != crdKind() {
			continue
		}
		crd, err := apply.ParseCRD(d.Object)
		if err != nil {
			b.gap(finding.FileInvalid, d, "it is not a valid CRD: %v", err)
			continue
		}
		b.crds[d.Object.GetName()] = crdResult{crd: crd}
		if len(crd.Resources) > 0 && b.preferred(crd.Resources[0].GroupKind()) == (object.Resource{}) {
			b.catalog.Resources = append(b.catalog.Resources, crd.Resources...)
		}
	}
}

// noteChangedCRDs tells that objects in the cluster may change without being in the files: the API server adds defaults as it reads.
func (b *builder) noteChangedCRDs(ctx context.Context, documents []manifest.Document, after audit.Version) {
	for _, d := range documents {
		crd := b.crds[d.Object.GetName()].crd
		if object.Kind(d.Object.GroupVersionKind()) != crdKind() || crd == nil || len(crd.Resources) == 0 {
			continue
		}
		resource := b.preferred(crd.Resources[0].GroupKind())
		if _, served := b.Catalog.Find(resource.Kind); !served || !reads(after, resource) {
			continue
		}
		// A CRD that cannot be read counts as changed.
		if current, _ := b.storedCRD(ctx, d.Object.GetName()); !reflect.DeepEqual(current, crd) {
			b.problems = append(b.problems, finding.Note(finding.NotEvaluated, resource.Subject(),
				"%s changes its CRD, and the cluster's objects are not evaluated again; a new default or version may change their findings",
				d.Location()))
		}
	}
}

// storedCRD returns nil if the cluster has none of that name.
func (b *builder) storedCRD(ctx context.Context, name string) (*apply.CRD, error) {
	stored, err := b.get(ctx, object.GuessResource(crdKind()), object.Key{Name: name})
	if stored == nil {
		return nil, err
	}
	return apply.ParseCRD(stored)
}

// preferred returns the zero Resource for a kind that is not served.
func (b *builder) preferred(kind schema.GroupKind) object.Resource {
	for _, resource := range b.catalog.Resources {
		if resource.Preferred && resource.GroupKind() == kind {
			return resource
		}
	}
	return object.Resource{}
}

// crdOf prefers the CRD in the files to the cluster's. It is not safe for concurrent use.
func (b *builder) crdOf(ctx context.Context, resource object.Resource) (*apply.CRD, error) {
	result, known := b.crds[resource.Name()]
	if _, builtin := object.BuiltinScopes()[resource.GroupKind()]; known || builtin {
		return result.crd, result.err
	}
	result.crd, result.err = b.storedCRD(ctx, resource.Name())
	b.crds[resource.Name()] = result
	return result.crd, result.err
}

// placed returns the documents that could be applied, in their namespaces, and with only the last of those that share a name.
func (b *builder) placed() (placed []manifest.Document) {
	type identity struct {
		kind schema.GroupKind
		key  object.Key
	}
	positions := map[identity]int{}
	for i, d := range b.Documents {
		namespaced, known := b.scopeOf(d)
		if !known {
			continue
		}
		d.Object = d.Object.DeepCopy()
		if d.Object.SetNamespace(cmp.Or(d.Object.GetNamespace(), b.Namespace)); !namespaced {
			d.Object.SetNamespace("")
		}
		if prefix := d.Object.GetGenerateName(); d.Object.GetName() == "" && prefix != "" {
			d.Object.SetName(fmt.Sprintf("%s%05d", prefix, i))
		} else if d.Object.GetName() == "" {
			b.gap(finding.FileInvalid, d, "metadata.name is missing")
			continue
		}
		id := identity{d.Object.GroupVersionKind().GroupKind(), keyOf(d)}
		earlier, repeated := positions[id]
		if !repeated {
			positions[id] = len(placed)
			placed = append(placed, d)
			continue
		}
		if !reflect.DeepEqual(placed[earlier].Object, d.Object) {
			b.gap(finding.FileInvalid, placed[earlier], "it is not examined, because %s defines the same object differently", d.Location())
		}
		placed[earlier] = d
	}
	return placed
}

func keyOf(d manifest.Document) object.Key {
	return object.Key{Namespace: d.Object.GetNamespace(), Name: d.Object.GetName()}
}

// scopeOf adds a problem unless the document's kind is known. A policy's always is, since a template defines a kind by itself.
func (b *builder) scopeOf(d manifest.Document) (namespaced, known bool) {
	kind := d.Object.GroupVersionKind()
	switch role, resource := roleOf(d), b.preferred(kind.GroupKind()); {
	case role != policy.RoleNone && role != policy.RolePodSecurity:
		return role == policy.RoleConfig, true
	case resource != object.Resource{}:
		return resource.Namespaced, true
	case strings.HasSuffix(kind.Group, ".config.k8s.io"):
		b.problems = append(b.problems,
			finding.Note(finding.NotServed, finding.File(d.Location()), "passed over: a %s configures a tool, and is not applied",
				kind.Kind))
	case b.Catalog.GroupFailed(kind.Group):
		b.gap(finding.DiscoveryFailed, d, "not examined: the discovery of its API failed")
	default:
		b.gap(finding.NotServed, d, "not examined: the cluster cannot list %s of %s, and no CRD in the files defines it",
			kind.Kind, d.Object.GetAPIVersion())
	}
	return false, false
}
