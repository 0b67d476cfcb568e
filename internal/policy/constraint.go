package policy

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/shardkeeper/shardkeeper/internal/finding"
	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/object"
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

	action   action
	timeout  time.Duration
	evaluate evaluator

	codeReadsNamespace bool
}

// Verdict is one constraint's judgement of one object.
type Verdict struct {
	// Evaluated is false when the constraint does not match the object.
	Evaluated bool
	// Results are sorted, and empty when the object passes.
	Results []finding.Result
	Reads   Reads
}

// Reads is what a verdict depended on besides the object and the constraint.
type Reads struct {
	Namespace bool
	Inventory []InventoryPath
	// Expires means that the verdict may differ next time with nothing changed.
	Expires bool
}

// Any reports whether the verdict can change while its object does not.
func (r Reads) Any() bool { return r.Namespace || r.Expires || len(r.Inventory) > 0 }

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

func (s *Set) addConstraint(document manifest.Document, t *template, options Options) {
	source := essence(document.Object).DeepCopy()
	c := &Constraint{
		Constraint: finding.Constraint{Kind: source.GetKind(), Name: source.GetName()},
		Key:        string(fingerprint(source.GetKind(), source.GetName(), source.GetUID())[:keyLength]),
		timeout:    options.Timeout,
	}
	switch c.Err = c.load(source, t, options); {
	case c.Err != nil:
		s.gap(document, fmt.Errorf("not evaluated: %w", c.Err))
	case !c.action.applies():
		s.note(document, "not evaluated: none of its scoped actions names "+options.EnforcementPoint)
		return
	}
	s.Constraints = append(s.Constraints, c)
}

func (c *Constraint) load(source *unstructured.Unstructured, t *template, options Options) error {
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
	spec, hasSpec := source.Object["spec"].(map[string]any)
	if hasSpec {
		if err := t.parameters.apply(spec); err != nil {
			return err
		}
	}
	c.Version = fingerprint(t.version, source.Object)
	c.Needs = t.needs
	c.codeReadsNamespace = t.needs.Namespace
	c.Needs.Namespace = t.needs.Namespace || c.Match.namespaceSelector != nil
	c.evaluate, err = t.program.bind(source)
	return err
}

// Judge matches and evaluates one review. The verdict means nothing if ctx has ended.
func (c *Constraint) Judge(ctx context.Context, review *Review) Verdict {
	matched, readNamespace, err := c.Match.review(review)
	verdict := Verdict{Evaluated: matched || err != nil, Reads: Reads{Namespace: readNamespace}}
	var found outcome
	switch {
	case err != nil:
		found.violations = []violation{failure("%v", err)}
	case matched:
		found = c.run(ctx, review)
		verdict.Reads.Namespace = readNamespace || (c.codeReadsNamespace && review.request.Namespace != "")
		verdict.Reads.Inventory = found.inventory
		// A timeout may have been the machine's fault, so it is tried again.
		verdict.Reads.Expires = c.Needs.Volatile || found.timedOut
	}
	slices.SortFunc(found.violations, func(a, b violation) int {
		return cmp.Or(strings.Compare(a.message, b.message), strings.Compare(a.details, b.details))
	})
	for _, v := range found.violations {
		verdict.Results = append(verdict.Results, finding.Result{
			EnforcementAction:  c.action.name,
			EnforcementActions: c.action.scoped,
			Message:            v.message,
			Details:            json.RawMessage(cmp.Or(v.details, "{}")),
			Error:              v.failed,
		})
	}
	return verdict
}

func (c *Constraint) run(ctx context.Context, review *Review) (found outcome) {
	defer func() {
		if cause := recover(); cause != nil {
			found = outcome{violations: []violation{failure("the evaluation crashed: %v", cause)}}
		}
	}()
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	if found = c.evaluate(ctx, review); found.timedOut {
		found.violations = []violation{failure("the evaluation timed out: it passed the time limit of %s (--evaluation-timeout)", c.timeout)}
	}
	return found
}
