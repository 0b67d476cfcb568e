package overlay

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardkeeper/shardkeeper/internal/audit"
	"github.com/shardkeeper/shardkeeper/internal/kube/apply"
	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

// concurrentReads is how many of the files' objects are read from the cluster at once.
const concurrentReads = 8

// get returns nil for an object that the cluster does not have.
func (b *builder) get(ctx context.Context, resource object.Resource, key object.Key) (*unstructured.Unstructured, error) {
	if _, served := b.Catalog.Find(resource.Kind); !served {
		return nil, nil
	}
	raw, err := b.Client.Get(ctx, resource, key)
	if err != nil || raw.Deleted() {
		return nil, err
	}
	return audit.Decode(resource.Kind, raw)
}

// asStored lays a policy over the cluster's, so that one which differs only in its defaults does not count as changed.
// If that fails the document stays as it is, which costs only a comparison that finds nothing.
func (b *builder) asStored(ctx context.Context, d manifest.Document) manifest.Document {
	resource := b.preferred(d.Object.GroupVersionKind().GroupKind())
	live, _ := b.get(ctx, resource, keyOf(d))
	if live == nil || live.GetAPIVersion() != d.Object.GetAPIVersion() {
		return d
	}
	crd, _ := b.crdOf(ctx, resource)
	if stored, err := b.applier.Apply(d.Object, live, crd); err == nil {
		d.Object = stored
	}
	return d
}

// target is a resource whose objects some policy reads.
type target struct {
	object.Resource
	crd *apply.CRD
	// onlyMetadata means that nothing is read that differs between the versions of the kind.
	onlyMetadata bool
}

// applyObjects returns the documents' objects at each version at which a policy reads them. It reads no others from the cluster.
func (b *builder) applyObjects(
	ctx context.Context, documents []manifest.Document, before, after audit.Version,
) map[object.Resource][]audit.FileObject {
	files := map[object.Resource][]audit.FileObject{}
	for _, resource := range b.catalog.Resources {
		ofKind := slices.DeleteFunc(slices.Clone(documents), func(d manifest.Document) bool {
			return d.Object.GroupVersionKind().GroupKind() != resource.GroupKind()
		})
		if len(ofKind) == 0 || (!reads(before, resource) && !reads(after, resource)) {
			continue
		}
		t := target{Resource: resource, onlyMetadata: true}
		for _, v := range []audit.Version{before, after} {
			t.onlyMetadata = t.onlyMetadata && v.Scope.Mask(resource.Kind).OnlyHasFields("apiVersion", "kind", "metadata")
		}
		var err error
		if t.crd, err = b.crdOf(ctx, resource); err != nil && !t.onlyMetadata {
			b.problems = append(b.problems, finding.Gap(finding.ReadFailed, resource.Subject(), "its defaults are not known: %v", err))
		}
		files[resource] = b.applyAll(ctx, t, ofKind)
	}
	return files
}

func reads(v audit.Version, resource object.Resource) bool {
	return slices.Contains(slices.Concat(v.Scope.Audited, v.Scope.Inventory, v.Scope.Lookups), resource) ||
		(resource.Kind == object.NamespaceKind() && (v.Scope.NeedsNamespaces() || v.Set.Triage.NeedsNamespaces()))
}

func (b *builder) applyAll(ctx context.Context, t target, documents []manifest.Document) (files []audit.FileObject) {
	results, gaps := make([]audit.FileObject, len(documents)), make([]*finding.Problem, len(documents))
	var group errgroup.Group
	group.SetLimit(concurrentReads)
	for i, d := range documents {
		group.Go(func() error {
			results[i], gaps[i] = b.applyOne(ctx, t, d)
			return nil
		})
	}
	_ = group.Wait()
	for i, gap := range gaps {
		if gap != nil {
			b.problems = append(b.problems, *gap)
		} else {
			files = append(files, results[i])
		}
	}
	return files
}

func (b *builder) applyOne(ctx context.Context, t target, d manifest.Document) (file audit.FileObject, gap *finding.Problem) {
	fileGap := func(code finding.Code, format string, args ...any) *finding.Problem {
		return new(finding.Gap(code, finding.File(d.Location()), "not examined: %s", fmt.Sprintf(format, args...)))
	}
	own, served := b.catalog.Find(object.Kind(d.Object.GroupVersionKind()))
	if !served && !t.crd.Serves(d.Object.GroupVersionKind().Version) && roleOf(d) == policy.RoleNone {
		return file, fileGap(finding.NotServed, "the cluster serves %s as %s, and not as %s", t.Kind.Kind, t.APIVersion(),
			d.Object.GetAPIVersion())
	}
	// Only the API server can convert an object. Otherwise all that can be told is whether the file changes it.
	wanted, convertible := d.Object.DeepCopy(), own == t.Resource || t.onlyMetadata || t.crd.VersionsAreAlike()
	if convertible && (!served || t.crd.VersionsAreAlike()) {
		own = t.Resource
		wanted.SetAPIVersion(t.APIVersion())
	}
	live, err := b.get(ctx, own, keyOf(d))
	if err != nil {
		return file, new(audit.ListGap(t.Resource, err))
	}
	stored, err := b.applier.Apply(wanted, live, t.crd)
	if err != nil {
		return file, fileGap(finding.FileInvalid, "%v", err)
	}
	file = audit.FileObject{Document: d, Before: encode(t, keyOf(d), live), After: encode(t, keyOf(d), stored)}
	if !convertible && file.Before.Digest != file.After.Digest {
		return file,
			fileGap(finding.Unsupported, "policies read %s as %s, and only the API server can convert it; write it in that version",
				t.Kind.Kind, t.APIVersion())
	}
	return file, nil
}

// encode sorts the fields, so that equal objects have equal digests.
func encode(t target, key object.Key, o *unstructured.Unstructured) object.Raw {
	if o == nil {
		return object.Raw{Key: key}
	}
	o.SetAPIVersion(t.APIVersion())
	body, _ := json.Marshal(o.Object)
	return object.NewRaw(key, body)
}
