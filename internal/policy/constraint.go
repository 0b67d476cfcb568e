package policy

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

const (
	maxNameLength = 63
	keyLength     = 12
)

// ErrBrokenTemplate is the error of a constraint whose template did not compile.
var ErrBrokenTemplate = errors.New("its template is broken")

// Constraint is a template with parameters, ready to judge objects unless Err is set.
type Constraint struct {
	finding.Constraint
	// Key is short, stays the same when the constraint is edited, and changes
	// when it is deleted and created again.
	Key string
	// Version changes whenever the constraint's verdicts might.
	Version object.Digest
	Match   Match
	Needs   Needs
	// Err says why the constraint cannot be evaluated.
	Err error
	// ExpansionGaps holds the gaps in the generated objects that it might match.
	ExpansionGaps []finding.Problem

	action     action
	limiter    *evalLimiter
	code       evaluator
	expansions expansions

	codeReadsNamespace bool

	shortcuts *shortcuts
	verdicts  *verdictCache
	cost      *costCounters
}

type constraintObject struct {
	APIVersion string          `json:"apiVersion"`
	Kind       string          `json:"kind"`
	Metadata   json.RawMessage `json:"metadata"`
	Spec       struct {
		Match      matchSpec       `json:"match"`
		Action     string          `json:"enforcementAction"`
		Scoped     []scopedAction  `json:"scopedEnforcementActions"`
		Parameters json.RawMessage `json:"parameters"`
	} `json:"spec"`
}

// addConstraint does not load one whose trial has failed.
func (s *Set) addConstraint(document manifest.Document, t *template, trialErr error, compiler *Compiler, options Options) {
	source := specOnly(document.Object).DeepCopy()
	c := &Constraint{
		Constraint: finding.Constraint{Kind: source.GetKind(), Name: source.GetName()},
		Key:        string(fingerprint(source.GetKind(), source.GetName(), source.GetUID())[:keyLength]),
		limiter:    newEvalLimiter(options.Timeout, compiler.shared()),
		expansions: s.expansions,
		shortcuts:  &shortcuts{off: options.NoShortcuts},
		cost:       &costCounters{},
	}
	switch c.Err = c.load(source, t, trialErr, options); {
	case c.Err != nil:
		s.gap(finding.PolicyInvalid, document, fmt.Errorf("not evaluated: %w", c.Err))
	case !c.action.applies():
		s.note(finding.PolicyIgnored, document, "not evaluated: none of its scoped actions names "+options.EnforcementPoint)
		return
	}
	c.ExpansionGaps = s.expansionGapsOf(c.Match)
	if compiler.carryOver(c); c.Err == nil && c.analysed(object.Kind{}).NeedsAdmission != "" {
		s.note(finding.PolicyWarning, document, "it may never fire in an audit, which has no operation, userInfo or oldObject: see "+c.analysed(object.Kind{}).NeedsAdmission)
	}
	s.Constraints = append(s.Constraints, c)
}

func (c *Constraint) load(source *unstructured.Unstructured, t *template, trialErr error, options Options) error {
	switch {
	case t == nil:
		return fmt.Errorf("no ConstraintTemplate defines the kind %s", c.Kind)
	case t.err != nil:
		return ErrBrokenTemplate
	case t.kind != c.Kind:
		return fmt.Errorf("its template spells the kind %s", t.kind)
	case len(c.Name) > maxNameLength || len(validation.IsDNS1123Subdomain(c.Name)) > 0:
		return fmt.Errorf("metadata.name must be a DNS name of at most %d characters", maxNameLength)
	}
	var parsed constraintObject
	unknown, err := decode(source.Object, &parsed)
	if err := cmp.Or(err, unknown); err != nil {
		return err
	}
	if c.Match, err = newMatch(parsed.Spec.Match); err != nil {
		return err
	}
	if c.action, err = newAction(parsed.Spec.Action, parsed.Spec.Scoped, options.EnforcementPoint); err != nil {
		return err
	}
	if trialErr != nil {
		return trialErr
	}
	spec, hasSpec := source.Object["spec"].(map[string]any)
	if hasSpec {
		if err := t.parameters.apply(spec); err != nil {
			return err
		}
	}
	c.Version = fingerprint(t.version, source.Object, c.expansions.relevantTo(c.Match))
	c.Needs = t.needs
	c.limiter.countsWaiting = options.AllowNetwork && t.needs.Nondeterministic
	c.codeReadsNamespace = t.needs.Namespace
	c.Needs.Namespace = t.needs.Namespace || c.Match.namespaceSelector != nil
	c.code, err = t.program.bind(source)
	return err
}

// Covers reports whether an object of a resource, or one generated from it, could match.
func (c *Constraint) Covers(resource object.Resource) bool { return len(c.reviewedKinds(resource)) > 0 }

// CoversGroup reports whether that may be so of some resource in an API group.
func (c *Constraint) CoversGroup(group string) bool {
	return c.Match.coversGroup(group) || slices.ContainsFunc(c.expansions.relevantTo(c.Match), func(e expansion) bool {
		return slices.ContainsFunc(e.Parents, func(parent object.Kind) bool { return parent.Group == group })
	})
}

// reviewedKinds returns the kinds that the code sees in an audit of a resource.
func (c *Constraint) reviewedKinds(resource object.Resource) (kinds []object.Kind) {
	if c.Match.coversSource(false) && c.Match.coversKind(resource.GroupKind(), resource.Namespaced) {
		kinds = append(kinds, resource.Kind)
	}
	for _, kind := range c.expansions.descendants(resource.Kind) {
		if c.Match.coversGenerated(kind) {
			kinds = append(kinds, kind)
		}
	}
	return kinds
}
