// Package policy compiles Gatekeeper templates and constraints, and evaluates
// them against objects with OPA's and Kubernetes' own evaluators.
//
// No policy makes compiling fail as a whole: new code is tried in a child process first,
// what is broken or too costly becomes a named gap, and the rest carries on.
// Evaluating never fails either: a failure is a result. A Set is immutable and safe to
// share. Callers fetch the objects, their Namespaces and the inventory.
package policy

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// Enforcement points that this program can stand in for.
const (
	AuditPoint = "audit.gatekeeper.sh"
	GatorPoint = "gator.gatekeeper.sh"
)

// NetworkHint follows the compiler's error when a template calls a builtin that is turned off.
const NetworkHint = "builtins that reach the network are off; see --allow-network-builtins"

// Options are the settings that can change a verdict.
type Options struct {
	// EnforcementPoint selects among a constraint's scoped actions.
	EnforcementPoint string `json:"enforcementPoint"`
	// GatekeeperNamespace says which Config counts. It is empty unless it was given.
	GatekeeperNamespace string `json:"gatekeeperNamespace"`
	// Timeout bounds one evaluation of one constraint on one object.
	Timeout      time.Duration `json:"timeout"`
	AllowNetwork bool          `json:"allowNetwork"`
	// EnableCEL lets a template's CEL win over its Rego.
	EnableCEL bool `json:"enableCEL"`
	// CELFailurePolicy applies to templates that state none: Fail or Ignore.
	CELFailurePolicy string `json:"celFailurePolicy"`
	// EnableExpansion lets ExpansionTemplates generate objects.
	EnableExpansion bool `json:"enableExpansion"`
	// ExpandWorkloads generates a Pod from each of Kubernetes' own workloads.
	ExpandWorkloads bool `json:"expandWorkloads,omitempty"`
	// NoShortcuts has every whole object evaluated against the whole inventory.
	NoShortcuts bool `json:"noShortcuts,omitempty"`
}

// DefaultOptions gives the verdicts of a stock Gatekeeper audit.
func DefaultOptions() Options {
	return Options{
		EnforcementPoint: AuditPoint,
		Timeout:          3 * time.Second,
		EnableCEL:        true,
		CELFailurePolicy: "Fail",
		EnableExpansion:  true,
	}
}

// Set is everything that a group of policy objects says.
type Set struct {
	// Constraints are sorted by kind and name, and include the broken ones.
	Constraints []*Constraint
	// Synced holds the kinds that Config and SyncSets name.
	Synced []SyncEntry
	// SyncIncomplete means that Synced may lack some.
	SyncIncomplete bool
	// AuditExcluded and SyncExcluded hold Config's excluded namespaces.
	AuditExcluded, SyncExcluded Globs
	Problems                    []finding.Problem
	// Trials lets another process compile the same documents without trying them again.
	Trials Trials

	pendingTrials [][]byte
	expansions    expansions
	expansionGaps []expansionGap
}

// Compiler builds Sets. They share the verdicts that are remembered, and each reuses
// what is unchanged from the last. It is safe for concurrent use.
type Compiler struct {
	verdicts  verdictCache
	setUp     sync.Once
	resources *resources

	mu          sync.Mutex
	templates   map[object.Digest]*template
	constraints map[string]*Constraint
}

// Compile builds the Set for the policy objects among the documents. It fails only if ctx
// ends, or no child process can be started.
func (c *Compiler) Compile(ctx context.Context, documents []manifest.Document, options Options) (*Set, error) {
	return c.CompileWith(ctx, documents, options, TrialOptions{})
}

// CompileWith is Compile with a say in how new code is tried.
func (c *Compiler) CompileWith(ctx context.Context, documents []manifest.Document, options Options, trialOptions TrialOptions) (*Set, error) {
	set := &Set{}
	byRole := map[Role][]manifest.Document{}
	for _, document := range set.deduplicate(documents) {
		role := RoleOf(document.Object.GroupVersionKind().GroupKind())
		byRole[role] = append(byRole[role], document)
	}
	tried, err := c.try(ctx, byRole, options, trialOptions)
	if err != nil {
		return nil, err
	}
	set.Trials, set.pendingTrials = tried.all, tried.pendingTrials

	c.mu.Lock()
	defer c.mu.Unlock()
	all, err := c.compileTemplates(ctx, byRole[RoleTemplate], tried, options)
	if err != nil {
		return nil, err
	}
	templates := map[string]*template{}
	for i, compiled := range all {
		document := byRole[RoleTemplate][i]
		templates[cmp.Or(strings.ToLower(compiled.kind), document.Object.GetName())] = compiled
		if compiled.err != nil {
			set.gap(finding.PolicyInvalid, document, compiled.err)
		}
		for _, note := range compiled.notes {
			set.note(finding.PolicyWarning, document, note)
		}
	}
	set.addExpansions(byRole[RoleExpansion], byRole[RoleMutator], options)
	for _, document := range byRole[RoleConstraint] {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		set.addConstraint(document, templates[strings.ToLower(document.Object.GetKind())], tried.failed[document.Object], c, options)
	}
	c.constraints = make(map[string]*Constraint, len(set.Constraints))
	for _, constraint := range set.Constraints {
		c.constraints[constraint.Key] = constraint
	}
	slices.SortFunc(set.Constraints, func(a, b *Constraint) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name))
	})
	set.addConfigs(byRole[RoleConfig], options.GatekeeperNamespace)
	for _, document := range byRole[RoleSyncSet] {
		set.addSyncSet(document)
	}
	return set, nil
}

// carryOver gives a constraint what is known of it from earlier Sets.
func (c *Compiler) carryOver(next *Constraint) {
	next.verdicts = &c.verdicts
	if last := c.constraints[next.Key]; last != nil {
		if next.cost = last.cost; last.Version == next.Version {
			next.shortcuts, next.limiter = last.shortcuts, last.limiter
		}
	}
}

// Constraints returns those of the last Set that can be evaluated.
func (c *Compiler) Constraints() []*Constraint {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(c.constraints)), func(c *Constraint) bool { return c.Err != nil })
}

func (c *Compiler) compileTemplates(
	ctx context.Context, documents []manifest.Document, tried trialResults, options Options,
) ([]*template, error) {
	compiled := make([]*template, len(documents))
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i, document := range documents {
		version := fingerprint(specOnly(document.Object).Object, options)
		if err := tried.failed[document.Object]; err != nil {
			compiled[i] = failedTemplate(document.Object, version, err)
		} else if compiled[i] = c.templates[version]; compiled[i] == nil || compiled[i].failedTrial {
			group.Go(func() error {
				if ctx.Err() == nil {
					compiled[i] = compileTemplate(document.Object, version, options)
				}
				return ctx.Err()
			})
		}
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	c.templates = make(map[object.Digest]*template, len(compiled))
	for _, t := range compiled {
		c.templates[t.version] = t
	}
	return compiled, nil
}

// deduplicate keeps the last of each policy object, as kubectl apply would.
// Overriding a different one is a gap, since that one is not audited.
func (s *Set) deduplicate(documents []manifest.Document) []manifest.Document {
	var kept []manifest.Document
	positions := map[DocumentID]int{}
	for _, document := range documents {
		if !IsPolicy(document) {
			continue
		}
		id := IDOf(document)
		i, repeated := positions[id]
		if !repeated {
			positions[id] = len(kept)
			kept = append(kept, document)
			continue
		}
		if fingerprint(kept[i].Object.Object["spec"]) != fingerprint(document.Object.Object["spec"]) {
			s.gap(finding.PolicyIgnored, kept[i], fmt.Errorf("it is not used, because %s defines it differently", document.Location()))
		}
		kept[i] = document
	}
	return kept
}

// gap returns the problem that it has added.
func (s *Set) gap(code finding.Code, document manifest.Document, err error) finding.Problem {
	gap := finding.Gap(code, SubjectOf(document), "%s%v", locationPrefix(document), err)
	s.Problems = append(s.Problems, gap)
	return gap
}

func (s *Set) note(code finding.Code, document manifest.Document, message string) {
	s.Problems = append(s.Problems, finding.Note(code, SubjectOf(document), "%s%s", locationPrefix(document), message))
}

// SubjectOf returns the subject of the problems with a policy object.
func SubjectOf(document manifest.Document) finding.Subject {
	subject := finding.Subject{Type: finding.SubjectObject, Kind: document.Object.GetKind(), Name: document.Object.GetName()}
	switch RoleOf(document.Object.GroupVersionKind().GroupKind()) {
	case RoleTemplate:
		subject.Type = finding.SubjectTemplate
	case RoleConstraint:
		subject.Type = finding.SubjectConstraint
	default:
	}
	return subject
}

// DocumentID is equal for two documents if applying one replaces the other.
type DocumentID struct {
	Group, Namespace string
	Subject          finding.Subject
}

// IDOf ignores the namespace of every kind but Config, since the others are cluster-scoped.
func IDOf(document manifest.Document) DocumentID {
	kind := document.Object.GroupVersionKind().GroupKind()
	id := DocumentID{Group: kind.Group, Subject: SubjectOf(document)}
	if RoleOf(kind) == RoleConfig {
		id.Namespace = document.Object.GetNamespace()
	}
	return id
}

// locationPrefix is empty for an object from the cluster, which its name locates.
func locationPrefix(document manifest.Document) string {
	if document.Line == 0 {
		return ""
	}
	return document.Location() + ": "
}

// fingerprint digests values that came from JSON, and so encode without error.
func fingerprint(values ...any) object.Digest {
	encoded, _ := json.Marshal(values)
	return object.Sum(encoded)
}

// Usable returns the constraints that have no error.
func (s *Set) Usable() []*Constraint {
	return slices.DeleteFunc(slices.Clone(s.Constraints), func(c *Constraint) bool { return c.Err != nil })
}
