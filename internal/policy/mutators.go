package policy

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy/mutation"
)

// Fields that are added to a mutator's document. They travel with it to workers and previews, and each causes a gap.
const (
	lastValidField = "shardkeeper.io/lastValidSpec"
	unreadField    = "shardkeeper.io/unread"
)

// UnreadMutators returns a document that stands for the mutators of a kind that could not be listed.
// It is a gap only in a Set that generates objects, so other users need no permission to read mutators.
func UnreadMutators(kind object.Kind, origin string, err error) manifest.Document {
	o := &unstructured.Unstructured{Object: map[string]any{unreadField: err.Error()}}
	o.SetGroupVersionKind(kind.GroupKind().WithVersion(kind.Version))
	o.SetName("*")
	return manifest.Document{Origin: origin, Object: o}
}

// WithLastValidMutators returns the documents, in which each invalid mutator also has the last valid spec that it had among
// the earlier ones. Gatekeeper goes on applying that, and without it an edit that breaks a mutator would resolve findings.
func WithLastValidMutators(documents, earlier []manifest.Document) []manifest.Document {
	documents = slices.Clone(documents)
	for i, d := range documents {
		if roleOfDocument(d) != RoleMutator {
			continue
		}
		if _, err := mutation.Parse(d.Object); err == nil {
			continue
		}
		for _, old := range earlier {
			if IDOf(old) != IDOf(d) || old.Object.GetUID() != d.Object.GetUID() {
				continue
			}
			spec := old.Object.Object[lastValidField]
			if _, err := mutation.Parse(old.Object); err == nil {
				spec = old.Object.Object["spec"]
			}
			if spec != nil {
				documents[i].Object = withField(d.Object, lastValidField, spec)
			}
		}
	}
	return documents
}

func withField(o *unstructured.Unstructured, name string, value any) *unstructured.Unstructured {
	fields := maps.Clone(o.Object)
	fields[name] = value
	return &unstructured.Unstructured{Object: fields}
}

// addMutators builds the pipeline for generated objects. A mutator that is left out of it is a gap if it might apply to one.
func (s *Set) addMutators(documents []manifest.Document) {
	if len(s.expansions) == 0 {
		return
	}
	var valid, applied []*mutation.Mutator
	sources := map[*mutation.Mutator]manifest.Document{}
	for _, document := range documents {
		if m := s.parseMutator(document); m != nil {
			valid, sources[m] = append(valid, m), document
		}
	}
	conflicts := mutation.Conflicts(valid)
	for _, m := range valid {
		switch {
		case conflicts[m] != nil:
			s.addMutatorGap(m, sources[m], "not applied, here or by Gatekeeper: "+conflicts[m].Error())
		case m.Unsupported != nil:
			s.addMutatorGap(m, sources[m], "not applied to generated objects: "+m.Unsupported.Error()+
				"; if it is not meant for them, set its spec.match.source to Original")
		default:
			applied = append(applied, m)
		}
	}
	s.mutators = mutation.NewPipeline(applied, len(valid))
}

// parseMutator returns the mutator, or else its last valid version, or else nil.
func (s *Set) parseMutator(document manifest.Document) *mutation.Mutator {
	m, err := mutation.Parse(document.Object)
	if why, unread := document.Object.Object[unreadField].(string); unread {
		s.addMutatorGap(m, document, "mutators may be missing: "+why)
		return nil
	}
	if err == nil {
		return m
	}
	last, lastErr := mutation.Parse(withField(document.Object, "spec", document.Object.Object[lastValidField]))
	if lastErr != nil {
		s.addMutatorGap(m, document, "not applied: "+err.Error())
		return nil
	}
	for _, version := range []*mutation.Mutator{m, last} {
		s.addMutatorGap(version, document, "its last valid version is applied instead: "+err.Error())
	}
	return last
}

// addMutatorGap adds a gap for the constraints on the generated kinds that a mutator covers.
func (s *Set) addMutatorGap(m *mutation.Mutator, document manifest.Document, message string) {
	for _, t := range s.expansions {
		switch {
		case !m.Covers(t.Child):
		case m.ChangesKind():
			s.addExpansionGap(finding.MutatorNotApplied, document, object.Kind{}, message)
		default:
			s.addExpansionGap(finding.MutatorNotApplied, document, t.Child, message)
		}
	}
}

// useMutators makes a loaded constraint depend on the mutators of the generated objects that it might match, and of their
// ancestors. codeVersion stays, and with it the cached results, since their keys are made of the mutated objects.
func (c *Constraint) useMutators(all mutation.Pipeline) {
	c.mutators = all
	if c.Err != nil || len(all.Mutators) == 0 {
		return
	}
	var kinds []object.Kind
	for _, t := range c.expansions.LeadingTo(c.coversGenerated) {
		kinds = append(kinds, t.Child)
	}
	if own := all.For(kinds...); len(own.Mutators) > 0 {
		c.Version = fingerprint(c.Version, own)
		c.Needs.Namespace = c.Needs.Namespace || own.NeedsNamespace()
	}
}

// mightMatchChild reports whether a generated object, or one generated from it, could match, whatever mutators make of it.
func (c *Constraint) mightMatchChild(parent *Review, child childReview) bool {
	return c.expansions.LeadsTo(child.Template.Child, c.coversGenerated) && c.policy.CoversNamespace(parent.NamespaceName())
}
