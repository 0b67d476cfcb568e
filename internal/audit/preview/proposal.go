package preview

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

// Validate rejects a Proposal that is empty or too large, or that has an object which is neither a policy nor a parameter of one.
func (p Proposal) Validate() error {
	if len(p.Documents) == 0 {
		return errors.New("there is no policy to preview")
	}
	if len(p.Documents) > MaxDocuments {
		return fmt.Errorf("%d policy objects are more than the limit of %d", len(p.Documents), MaxDocuments)
	}
	if i := slices.IndexFunc(p.Documents, func(d manifest.Document) bool { return d.Object == nil }); i >= 0 {
		return fmt.Errorf("documents[%d]: object is missing", i)
	}
	isParameter := policy.ParameterFilter(p.Documents)
	for i, d := range p.Documents {
		switch location := cmp.Or(d.Location(), fmt.Sprintf("documents[%d]", i)); {
		case !policy.IsPolicy(d) && !isParameter(d):
			return fmt.Errorf("%s: %s of %s is no policy kind; is one of them misspelt?",
				location, d.Object.GetKind(), d.Object.GetAPIVersion())
		case d.Object.GetName() == "":
			return fmt.Errorf("%s: metadata.name is missing", location)
		}
	}
	return nil
}

// appliedTo returns the policies after the change. A proposed object that is equivalent to the current one does not replace
// it, so a preview of a whole folder evaluates only what has changed.
func (p Proposal) appliedTo(current []manifest.Document) []manifest.Document {
	proposed := map[policy.DocumentID][]manifest.Document{}
	for _, d := range p.Documents {
		proposed[policy.IDOf(d)] = append(proposed[policy.IDOf(d)], d)
	}
	unchanged := map[policy.DocumentID]bool{}
	merged := slices.DeleteFunc(slices.Clone(current), func(old manifest.Document) bool {
		id := policy.IDOf(old)
		if len(proposed[id]) == 1 && equivalent(old, proposed[id][0]) {
			unchanged[id] = true
			return false
		}
		return len(proposed[id]) > 0
	})
	for _, d := range p.Documents {
		if !unchanged[policy.IDOf(d)] {
			merged = append(merged, policy.SpecOnly(d))
		}
	}
	return merged
}

func roleOf(d manifest.Document) policy.Role {
	return policy.RoleOf(d.Object.GroupVersionKind().GroupKind())
}

func equivalent(a, b manifest.Document) bool {
	annotations := func(d manifest.Document) map[string]string {
		all := d.Object.GetAnnotations()
		delete(all, corev1.LastAppliedConfigAnnotation)
		return all
	}
	// A misspelt field at the top must still reach the compiler, which names it.
	content := func(d manifest.Document) map[string]any {
		fields := policy.SpecOnly(d).Object.Object
		delete(fields, "metadata")
		return fields
	}
	return reflect.DeepEqual(content(a), content(b)) &&
		maps.Equal(annotations(a), annotations(b)) && maps.Equal(a.Object.GetLabels(), b.Object.GetLabels())
}
