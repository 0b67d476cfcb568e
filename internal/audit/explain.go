package audit

import (
	"context"
	"encoding/json"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/policy/expansion"
	"github.com/shardkeeper/shardkeeper/internal/policy/limiter"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

// Verdict sums up what one constraint says about one object.
type Verdict string

// The verdicts.
const (
	Fail    Verdict = "fail"    // it has a violation that is not exempt
	Error   Verdict = "error"   // its evaluation has failed
	Unknown Verdict = "unknown" // a gap keeps it from being evaluated, or from being trusted
	Exempt  Verdict = "exempt"  // all its violations are exempt
	Pass    Verdict = "pass"
	NoMatch Verdict = "noMatch"
)

// Verdicts lists the verdicts, with those that need attention first.
func Verdicts() []Verdict { return []Verdict{Fail, Error, Unknown, Exempt, Pass, NoMatch} }

// Withheld replaces the message of a finding that could quote a Secret.
const Withheld = "(the message is not shown, because it could quote a Secret)"

// Explanation says what each constraint makes of one object. Its JSON is public.
type Explanation struct {
	finding.Coverage
	Object finding.Object `json:"object"`
	Source finding.Source `json:"source,omitzero"`
	// Constraints is sorted by verdict, and then by kind and name.
	Constraints []Explained `json:"constraints"`
}

// Explained is one constraint's part of an Explanation.
type Explained struct {
	Constraint finding.Constraint `json:"constraint"`
	Verdict    Verdict            `json:"verdict"`
	// Findings are those of an audit, except that a message may be Withheld.
	Findings []finding.Finding `json:"findings"`
	// Traces starts with that of the object itself. It is empty if the constraint could not be evaluated.
	Traces []policy.Trace `json:"traces"`
}

// Question is the object to explain, and the constraints to explain it for.
type Question struct {
	Set         *policy.Set
	Constraints []*policy.Constraint
	Object      *unstructured.Unstructured
	// Skipped says why an audit passes over the object whatever the constraint, or is empty.
	Skipped string
}

// explainer is the part of an explanation that does not depend on where the object comes from. Its findings come from
// the auditor, so that they cannot differ from an audit's.
type explainer struct {
	auditor
	Question
	resource  object.Resource
	explained map[*policy.Constraint]*Explained
}

func newExplainer(q Question, resource object.Resource) *explainer {
	e := &explainer{auditor: auditor{set: q.Set}, Question: q, resource: resource, explained: map[*policy.Constraint]*Explained{}}
	for _, c := range q.Constraints {
		e.explained[c] = &Explained{Constraint: c.Constraint, Verdict: Unknown, Findings: []finding.Finding{}, Traces: []policy.Trace{}}
	}
	return e
}

// review returns a new one each time, because a review keeps the reference data that it was first used with.
func (e *explainer) review() *policy.Review { return e.data.Attach(policy.NewReview(e.Object)) }

func (e *explainer) key() object.Key {
	return object.Key{Namespace: e.Object.GetNamespace(), Name: e.Object.GetName()}
}

func (e *explainer) rejectWith(c *policy.Constraint, reason string) {
	e.explained[c].Verdict, e.explained[c].Traces = NoMatch, []policy.Trace{{Mismatches: []string{reason}}}
}

// selectMatching gives its verdict to each constraint that is known not to match, and returns the usable ones among the rest.
func (e *explainer) selectMatching(knowsNamespace bool) (matching []*policy.Constraint) {
	review := e.review()
	for _, c := range e.Constraints {
		switch {
		case e.explained[c].Verdict == NoMatch:
		case e.Skipped != "":
			e.rejectWith(c, e.Skipped)
		case !c.Native && e.set.AuditExcluded.MatchNamespaceOf(e.resource.GroupKind(), e.key()):
			e.rejectWith(c, "Gatekeeper's Config excludes its namespace from the audit")
		case c.Err != nil && c.CanMatch(e.resource):
			// The mistake may be in the rest of its match.
		case c.Err == nil && !knowsNamespace && c.NeedsNamespaceToMatch(review):
			matching = append(matching, c)
		case c.Mismatches(review) != nil:
			e.explained[c].Verdict, e.explained[c].Traces = NoMatch, c.Mismatches(review)
		case c.Err == nil:
			matching = append(matching, c)
		}
	}
	return matching
}

// evaluateAll gives their findings and traces to constraints whose inputs are all loaded.
func (e *explainer) evaluateAll(ctx context.Context, constraints []*policy.Constraint) error {
	findings, err := e.evaluatePage(ctx, constraints, 1, func(int) (*unstructured.Unstructured, error) { return e.Object, nil })
	if err != nil {
		return err
	}
	for _, c := range constraints {
		explained, withheld := e.explained[c], c.MayQuoteSecrets(e.review())
		for _, found := range findings {
			if withheld {
				found.Message, found.Details = Withheld, json.RawMessage("{}")
			}
			if found.Constraint == c.Constraint {
				explained.Findings = append(explained.Findings, found)
			}
		}
		explained.Traces = e.trace(ctx, c)
		explained.Verdict = explained.verdict()
	}
	return ctx.Err()
}

// trace waits for the providers that the constraint calls. Their answers are usually cached by then.
func (e *explainer) trace(ctx context.Context, c *policy.Constraint) (traces []policy.Trace) {
	attempt := func(ctx context.Context) {
		limiter.Supervise(ctx, func(ctx context.Context) { traces = c.Trace(ctx, e.review()) })
	}
	if !callsProviders(c) {
		attempt(ctx)
		return traces
	}
	answered := loop.NewNotifier()
	session := c.NewSession(answered.Notify)
	defer session.Close()
	for again := true; again; again = session.Outcome().WaitsFor != "" && answered.WaitForever(ctx) {
		attempt(session.Attempt(ctx))
	}
	return traces
}

func (x *Explained) verdict() Verdict {
	has := func(holds func(finding.Finding) bool) bool { return slices.ContainsFunc(x.Findings, holds) }
	switch {
	case has(func(f finding.Finding) bool { return !f.Error && !f.Exempt() }):
		return Fail
	case has(func(f finding.Finding) bool { return f.Error }):
		return Error
	case len(x.Findings) > 0:
		return Exempt
	case slices.ContainsFunc(x.Traces, func(t policy.Trace) bool { return len(t.Mismatches) == 0 }):
		return Pass
	}
	return NoMatch
}

// finish takes the problems of an audit of every object, and keeps those that bear on this one.
func (e *explainer) finish(problems []finding.Problem, evaluated []*policy.Constraint) Explanation {
	// relevant has the subjects of all constraints and their templates.
	relevant := map[finding.Subject]bool{}
	for _, c := range e.set.Constraints {
		explained := e.explained[c]
		matters := explained != nil && (explained.Verdict != NoMatch || slices.Contains(evaluated, c))
		relevant[c.Subject()], relevant[c.TemplateSubject()] = matters, matters || relevant[c.TemplateSubject()]
	}
	problems = slices.DeleteFunc(slices.Concat(problems, e.Problems), func(p finding.Problem) bool {
		matters, ofConstraint := relevant[p.Subject]
		if ofConstraint && p.Code == finding.NoMatch {
			// It may say why a constraint does not match, as when it misspells a kind.
			return !slices.ContainsFunc(e.Constraints, func(c *policy.Constraint) bool { return c.Subject() == p.Subject })
		}
		return (ofConstraint && !matters) || p.Code == finding.DiscoveryFailed || p.Code == finding.Excluded
	})

	kind := e.resource.Kind
	result := Explanation{
		Coverage: finding.CoverageOf(problems), Source: e.sources[e.Object], Constraints: []Explained{},
		Object: finding.Object{Group: kind.Group, Version: kind.Version, Kind: kind.Kind, Namespace: e.key().Namespace, Name: e.key().Name},
	}
	for _, c := range e.Constraints {
		explained := *e.explained[c]
		hasGap := slices.ContainsFunc(problems, func(p finding.Problem) bool { return p.IsGap() && p.Subject == c.Subject() })
		if hasGap || (len(c.ExpansionGaps) > 0 && len(explained.Findings) == 0 && expansion.HasPodTemplate(e.Object)) {
			explained.Verdict = Unknown
		}
		result.Constraints = append(result.Constraints, explained)
	}
	slices.SortStableFunc(result.Constraints, func(a, b Explained) int {
		return slices.Index(Verdicts(), a.Verdict) - slices.Index(Verdicts(), b.Verdict)
	})
	return result
}
