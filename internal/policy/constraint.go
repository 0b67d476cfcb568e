package policy

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy/engine"
	"github.com/shardkeeper/shardkeeper/internal/policy/expansion"
	"github.com/shardkeeper/shardkeeper/internal/policy/limiter"
	"github.com/shardkeeper/shardkeeper/internal/policy/match"
	"github.com/shardkeeper/shardkeeper/internal/policy/mutation"
	"github.com/shardkeeper/shardkeeper/internal/policy/strict"
)

const keyLength = 12

// ErrBrokenTemplate is the error of a constraint whose template did not compile.
var ErrBrokenTemplate = errors.New("its template is broken")

// Constraint is a policy with its parameters, ready to evaluate objects unless Err is set. It is safe for concurrent use.
type Constraint struct {
	finding.Constraint
	// Key is short, stays the same when the constraint is edited, and changes when it is deleted and created again.
	Key string
	// Version changes whenever the constraint's verdicts might.
	Version object.Digest
	// Needs covers both matching and evaluating.
	Needs engine.Needs
	// Err says why the constraint cannot be evaluated.
	Err error
	// Native means that it is one of Kubernetes' own policies. Gatekeeper's Config and ExpansionTemplates then do not apply.
	Native bool
	// ExpansionGaps holds the gaps in the generated objects that it might match.
	ExpansionGaps []finding.Problem

	// If Err is set, policy may be used for matching but not for evaluating.
	policy engine.Policy
	// file is where it is written, and codeFile where its template or its admission policy is.
	file, codeFile sourceFile
	// parameters is spec.parameters with its defaults, as decoded JSON.
	parameters any
	// policyName is that of a binding's admission policy.
	policyName string
	// codeVersion changes whenever the code's result on an object might. An edit of the match or the action leaves it
	// alone, and so keeps the cached results.
	codeVersion object.Digest
	// kinds is spec.match.kinds, for warnings about mistakes in it.
	kinds       []match.KindSelector
	action      action
	expansions  expansion.Templates
	mutators    mutation.Pipeline
	noShortcuts bool
	ownerKey    string
	verdicts    *verdictCache
	access      providerAccess

	// Later Sets take over reads and limiter while Version is unchanged, and cost while Key is.
	reads   *readsCache
	limiter *limiter.Limiter
	cost    *costCounters
}

// gatekeeperPolicy implements engine.Policy with a constraint's spec.match and its template's code.
type gatekeeperPolicy struct {
	match.Matcher
	engine.Evaluator
}

type constraintObject struct {
	APIVersion string          `json:"apiVersion"`
	Kind       string          `json:"kind"`
	Metadata   json.RawMessage `json:"metadata"`
	Spec       struct {
		Match      match.Spec      `json:"match"`
		Action     string          `json:"enforcementAction"`
		Scoped     []scopedAction  `json:"scopedEnforcementActions"`
		Parameters json.RawMessage `json:"parameters"`
	} `json:"spec"`
}

// load reads a Gatekeeper constraint. If it fails before reading spec.match, the constraint covers every kind.
func (c *Constraint) load(source *unstructured.Unstructured, t *template, trialErr error, options Options) error {
	policy := &gatekeeperPolicy{}
	c.policy = policy
	switch {
	case t == nil:
		return fmt.Errorf("no ConstraintTemplate defines the kind %s", c.Kind)
	case t.err != nil:
		return ErrBrokenTemplate
	case t.kind != c.Kind:
		return fmt.Errorf("its template spells the kind %s", t.kind)
	case len(c.Name) > validation.DNS1123LabelMaxLength || len(validation.IsDNS1123Subdomain(c.Name)) > 0:
		return fmt.Errorf("metadata.name must be a DNS name of at most %d characters", validation.DNS1123LabelMaxLength)
	}
	var parsed constraintObject
	unknown, err := strict.Decode(source.Object, &parsed)
	if err := cmp.Or(err, unknown); err != nil {
		return err
	}
	c.kinds = parsed.Spec.Match.Kinds
	if policy.Matcher, err = match.New(parsed.Spec.Match); err != nil {
		return err
	}
	if c.action, err = newAction(parsed.Spec.Action, parsed.Spec.Scoped, options.EnforcementPoint); err != nil {
		return err
	}
	// The steps from here on can be costly, and are safe only if they have succeeded in a child process.
	if trialErr != nil {
		return trialErr
	}
	if spec, hasSpec := source.Object["spec"].(map[string]any); hasSpec {
		if err := t.parameters.apply(spec); err != nil {
			return err
		}
	}
	if policy.Evaluator, err = t.program.Bind(source); err != nil {
		return err
	}
	if c.Needs = policy.Needs(); c.Needs.OnlyParameters {
		source = withoutAnnotations(source)
	}
	c.Version = fingerprint(t.version, source.Object, c.expansions.LeadingTo(c.coversGenerated))
	c.codeVersion = c.Version
	parameters, given, _ := unstructured.NestedFieldNoCopy(source.Object, "spec", "parameters")
	if c.parameters = parameters; c.Needs.OnlyParameters {
		c.codeVersion = fingerprint(t.version, c.Key, given, parameters)
	}
	c.Needs.Namespace = c.Needs.Namespace || policy.NeedsNamespace()
	c.Needs.Declared = t.declared
	return nil
}
