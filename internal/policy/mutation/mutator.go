// Package mutation applies Gatekeeper's mutators (Assign, AssignMetadata, AssignImage and ModifySet) to generated objects,
// with the results of Gatekeeper's audit. It accepts the mutators that Gatekeeper accepts, and bounds the work on one object.
// Callers report the mutators that are invalid, unsupported or in conflict, and leave them out of the Pipeline.
package mutation

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy/expansion"
	"github.com/shardkeeper/shardkeeper/internal/policy/match"
	"github.com/shardkeeper/shardkeeper/internal/policy/strict"
)

// maxKinds bounds the kinds in spec.applyTo, where three short lists can name billions.
const maxKinds = 1000

// Mutator is a parsed mutator. It is safe for concurrent use. Its JSON changes whenever its effect might.
type Mutator struct {
	Kind, Name string
	Spec       object.Digest
	// Unsupported says why it cannot be applied here, although Gatekeeper applies it.
	Unsupported error `json:"-"`

	applyTo []target
	// bindings holds what applyTo names, for finding conflicts.
	bindings map[binding]bool
	matcher  match.Matcher
	location path
	// mustExist holds the path tests, by the index of the step that they test.
	mustExist map[int]bool
	change    change
	// leaf is what the mutator implies about the value at its location.
	leaf valueType
}

// target is one entry of spec.applyTo.
type target struct {
	expansion.KindProduct
	Operations []string `json:"operations"`
}

type binding struct {
	kind      object.Kind
	operation string
}

type pathTest struct {
	SubPath   string `json:"subPath"`
	Condition string `json:"condition"`
}

type spec struct {
	ApplyTo    []target        `json:"applyTo"`
	Match      match.Spec      `json:"match"`
	Location   string          `json:"location"`
	Parameters json.RawMessage `json:"parameters"`
}

// Parse reads a mutator. Even with an error, it returns one whose Covers tells which kinds it was meant for.
func Parse(source *unstructured.Unstructured) (*Mutator, error) {
	encoded, _ := json.Marshal(source.Object["spec"])
	m := &Mutator{Kind: source.GetKind(), Name: source.GetName(), Spec: object.Sum(encoded)}
	var s spec
	unknown, err := strict.Decode(source.Object["spec"], &s)
	if err != nil {
		return m, fmt.Errorf("spec: %w", err)
	}
	var matchErr, locationErr error
	m.matcher, matchErr = match.New(s.Match)
	m.location, locationErr = parsePath(s.Location)
	switch err := m.setTargets(s.ApplyTo); {
	case unknown != nil:
		return m, fmt.Errorf("spec: %w", unknown)
	case err != nil || matchErr != nil:
		return m, cmp.Or(err, matchErr)
	case m.Name == "" || len(m.Name) > validation.DNS1123LabelMaxLength:
		return m, fmt.Errorf("metadata.name must have 1 to %d characters", validation.DNS1123LabelMaxLength)
	case locationErr != nil:
		return m, fmt.Errorf("spec.location: %w", locationErr)
	case len(m.location) == 0:
		return m, errors.New("spec.location is missing")
	case m.location[0].field == "metadata" && m.Kind != assignMetadata:
		return m, errors.New("spec.location is in metadata, which only AssignMetadata may change")
	case s.Parameters == nil || string(s.Parameters) == "null":
		return m, errors.New("spec.parameters is missing")
	}
	if m.ChangesKind() {
		m.Unsupported = errors.New("it changes the kind or the API version of an object, which is not supported")
	}
	return m, m.setParameters(s.Parameters)
}

func (m *Mutator) String() string { return m.Kind + "/" + m.Name }

// ChangesKind reports whether the mutator can turn an object into one of another kind.
func (m *Mutator) ChangesKind() bool {
	return len(m.location) == 1 && (m.location[0].field == "kind" || m.location[0].field == "apiVersion")
}

// Covers reports whether an audit could apply the mutator to a generated object of a kind.
func (m *Mutator) Covers(kind object.Kind) bool {
	applies := func(t target) bool {
		// An audit has no operation, so Gatekeeper skips a mutator that is limited to one.
		return match.Listed(t.Operations, "CREATE") == match.Listed(t.Operations, "UPDATE") &&
			slices.Contains(t.Groups, kind.Group) && slices.Contains(t.Versions, kind.Version) && slices.Contains(t.Kinds, kind.Kind)
	}
	return m.matcher.CoversSource(true) &&
		(m.matcher.CoversKind(kind.GroupKind(), true) || m.matcher.CoversKind(kind.GroupKind(), false)) &&
		(len(m.applyTo) == 0 || slices.ContainsFunc(m.applyTo, applies))
}

func (m *Mutator) setTargets(targets []target) error {
	switch {
	case m.Kind == assignMetadata && targets != nil:
		return errors.New(`spec: unknown field "applyTo"; an AssignMetadata names its kinds in spec.match`)
	case m.Kind != assignMetadata && len(targets) == 0:
		return errors.New("spec.applyTo is missing")
	case slices.ContainsFunc(targets, func(t target) bool { return len(t.Groups) == 0 || len(t.Versions) == 0 || len(t.Kinds) == 0 }):
		return errors.New(`spec.applyTo needs groups, versions and kinds (the core group is "")`)
	}
	m.applyTo, m.bindings = targets, map[binding]bool{}
	kinds := 0
	for i, t := range targets {
		if kinds += len(t.Groups) * len(t.Versions) * len(t.Kinds); kinds > maxKinds {
			return fmt.Errorf("spec.applyTo names more than the limit of %d kinds", maxKinds)
		}
		operations := slices.Sorted(slices.Values(t.Operations))
		if len(operations) == 0 || slices.Equal(operations, []string{"*"}) {
			operations = []string{"CREATE", "UPDATE"}
		}
		if !slices.Contains([]string{`["CREATE"]`, `["UPDATE"]`, `["CREATE" "UPDATE"]`}, fmt.Sprintf("%q", operations)) {
			return fmt.Errorf("spec.applyTo[%d].operations must be CREATE, UPDATE, both, or * alone", i)
		}
		for _, kind := range t.All() {
			for _, operation := range operations {
				m.bindings[binding{kind, operation}] = true
			}
		}
	}
	return nil
}

func (m *Mutator) setPathTests(tests []pathTest) error {
	m.mustExist = map[int]bool{}
	forbidden := false
	for i, test := range tests {
		field := fmt.Sprintf("spec.parameters.pathTests[%d]", i)
		if err := strict.OneOf(field+".condition", test.Condition, "MustExist", "MustNotExist"); err != nil {
			return err
		}
		required := test.Condition == "MustExist"
		switch tested, err := parsePath(test.SubPath); {
		case err != nil:
			return fmt.Errorf("%s.subPath: %w", field, err)
		case len(tested) > len(m.location) || !slices.Equal(tested, m.location[:len(tested)]):
			return fmt.Errorf("%s.subPath is not a prefix of spec.location", field)
		case required && forbidden:
			// Gatekeeper goes by the order of the tests, whichever path is the longer.
			return fmt.Errorf("%s is MustExist, and must come before every MustNotExist", field)
		case !required && m.mustExist[len(tested)-1]:
			return fmt.Errorf("%s.subPath is both MustExist and MustNotExist", field)
		default:
			m.mustExist[len(tested)-1] = required
			forbidden = forbidden || !required
		}
	}
	return nil
}

// allows reports whether the path tests let the mutator go on from a step that exists, or from one that does not.
func (m *Mutator) allows(depth int, exists bool) bool {
	required, tested := m.mustExist[depth]
	return !tested || required == exists
}
