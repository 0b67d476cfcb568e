package audit

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

// Placement puts objects from files in the namespaces that kubectl apply would.
type Placement struct {
	namespace   string
	constraints []*policy.Constraint
	// defined holds the kinds whose scope is certain: built-in kinds, policy kinds, and those with a CRD in the files.
	// implied holds the kinds of which some object in the files has a namespace.
	defined, implied object.Scopes
}

// NewPlacement learns the scopes of kinds from the documents. namespace is the default, for objects that name none.
func NewPlacement(set *policy.Set, documents []manifest.Document, namespace string) Placement {
	p := Placement{namespace: namespace, constraints: set.Usable(), defined: object.BuiltinScopes(), implied: object.Scopes{}}
	for _, d := range documents {
		kind := d.Object.GroupVersionKind().GroupKind()
		switch role := policy.RoleOf(kind); {
		case role != policy.RoleNone:
			p.defined[kind] = role == policy.RoleConfig
		case isCRD(kind):
			custom := definedBy(d.Object)
			p.defined[custom.GroupKind()] = custom.Namespaced
		case d.Object.GetNamespace() != "":
			p.implied[kind] = true
		}
	}
	return p
}

// NamespaceOf returns the namespace that an object is placed in. o.Namespace is the one written in its file.
func (p Placement) NamespaceOf(o finding.Object) string {
	namespace, _ := p.place(schema.GroupKind{Group: o.Group, Kind: o.Kind}, o.Namespace)
	return namespace
}

// place takes a kind's scope from the first that knows it: its definition, the files, the constraints, or a guess by its name.
func (p Placement) place(kind schema.GroupKind, written string) (namespace string, guessed bool) {
	namespaced, known := p.defined[kind]
	if !known && (written != "" || p.implied[kind]) {
		namespaced, known = true, true
	}
	for i := 0; !known && i < len(p.constraints); i++ {
		namespaced, known = p.constraints[i].ImpliedScope(kind)
	}
	if !known {
		namespaced = !strings.HasPrefix(kind.Kind, "Cluster") || kind.Kind == "Cluster"
	}
	if !namespaced {
		return "", !known
	}
	return cmp.Or(written, p.namespace), !known
}

// Apply returns the documents with their namespaces set, and a problem wherever a guessed scope affects a verdict.
func (p Placement) Apply(documents []manifest.Document) (placed []manifest.Document, problems []finding.Problem) {
	placed = slices.Clone(documents)
	for i, d := range documents {
		namespace, guessed := p.place(d.Object.GroupVersionKind().GroupKind(), d.Object.GetNamespace())
		placed[i].Object = withNameLabel(inNamespace(d.Object, namespace))
		if guessed {
			problems = append(problems, p.checkGuess(placed[i].Object)...)
		}
		problems = append(problems, p.checkSpelling(d)...)
	}
	return placed, finding.SortProblems(problems)
}

// checkSpelling returns a gap for a kind such as "pod", which no constraint on Pods would match.
func (p Placement) checkSpelling(d manifest.Document) []finding.Problem {
	kind := d.Object.GroupVersionKind().GroupKind()
	if _, known := p.defined[kind]; known {
		return nil
	}
	for meant := range p.defined {
		if strings.EqualFold(meant.Group, kind.Group) && strings.EqualFold(meant.Kind, kind.Kind) {
			gap := finding.Gap(finding.FileInvalid, finding.File(d.Location()), "there is no kind %s; did you mean %s?", kind, meant)
			return []finding.Problem{gap}
		}
	}
	return nil
}

// checkGuess is for an object whose scope is guessed. It returns a note if a constraint may match the object, and a gap
// for each constraint that could match only if the guess were wrong.
func (p Placement) checkGuess(o *unstructured.Unstructured) (problems []finding.Problem) {
	guess, other := "cluster-scoped", p.namespace
	if o.GetNamespace() != "" {
		guess, other = "in the namespace "+o.GetNamespace(), ""
	}
	const fix = "add its CRD to the files, or give the objects a namespace"
	kind := finding.Kind(o.GroupVersionKind().Group, o.GetKind())
	asGuessed, otherwise := policy.NewReview(o), policy.NewReview(inNamespace(o, other))
	for _, c := range p.constraints {
		if c.MayMatch(asGuessed) {
			problems = append(problems, finding.Note(finding.ScopeUnknown, kind,
				"its scope is not known, and its objects are taken to be %s; %s", guess, fix))
		} else if c.MayMatch(otherwise) {
			problems = append(problems, finding.Gap(finding.ScopeUnknown, kind,
				"its scope is not known, and %s matches it unless it is %s; %s", c, guess, fix))
		}
	}
	return problems
}

func inNamespace(o *unstructured.Unstructured, namespace string) *unstructured.Unstructured {
	if o.GetNamespace() != namespace {
		o = withOwnMetadata(o)
		o.SetNamespace(namespace)
	}
	return o
}

// withNameLabel adds the kubernetes.io/metadata.name label to a Namespace, as the API server would. Selectors often use it.
func withNameLabel(o *unstructured.Unstructured) *unstructured.Unstructured {
	if object.Kind(o.GroupVersionKind()) == object.NamespaceKind() {
		o = withOwnMetadata(o)
		o.SetLabels(labels.Merge(o.GetLabels(), labels.Set{corev1.LabelMetadataName: o.GetName()}))
	}
	return o
}

// withOwnMetadata returns a copy whose metadata can be changed.
func withOwnMetadata(o *unstructured.Unstructured) *unstructured.Unstructured {
	metadata := map[string]any{}
	written, _ := o.Object["metadata"].(map[string]any)
	maps.Copy(metadata, written)
	copied := &unstructured.Unstructured{Object: maps.Clone(o.Object)}
	copied.Object["metadata"] = metadata
	return copied
}
