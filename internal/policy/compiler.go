package policy

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"runtime"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy/engine"
	"github.com/shardkeeper/shardkeeper/internal/policy/externaldata"
	"github.com/shardkeeper/shardkeeper/internal/policy/limiter"
	"github.com/shardkeeper/shardkeeper/internal/policy/rego"
	"github.com/shardkeeper/shardkeeper/internal/policy/vap"
	"github.com/shardkeeper/shardkeeper/internal/util/subprocess"
)

// Compiler builds Sets. They share one verdict cache, and each reuses what is unchanged
// since the previous one. The zero value is ready for concurrent use.
type Compiler struct {
	// Providers must be set before the first use. While it is nil, as in a fork, a constraint that calls external_data is a gap.
	Providers *externaldata.Client

	verdicts   verdictCache
	sharedOnce sync.Once
	shared     *sharedState

	mu sync.Mutex
	// These are those of the latest Set: the constraints by key, and the others by version.
	templates         map[object.Digest]*template
	admissionPolicies map[object.Digest]*vap.Policy
	constraints       map[string]*Constraint
}

// sharedState is what a Compiler has in common with its forks.
type sharedState struct {
	trials *subprocess.Runner
	heap   limiter.HeapGuard
	rego   *rego.Compiler
}

func newSharedState() *sharedState {
	shared := &sharedState{trials: subprocess.NewRunner(compileJob())}
	shared.rego = rego.NewCompiler(&shared.heap)
	return shared
}

func (c *Compiler) sharedState() *sharedState {
	c.sharedOnce.Do(func() {
		if c.shared == nil {
			c.shared = newSharedState()
		}
	})
	return c.shared
}

// Fork returns a Compiler that starts with the templates of the latest Set, and reads this one's cached verdicts.
// Using it changes neither this one's cached verdicts nor its constraints' costs.
func (c *Compiler) Fork() *Compiler {
	c.mu.Lock()
	defer c.mu.Unlock()
	return &Compiler{
		templates: maps.Clone(c.templates), admissionPolicies: c.admissionPolicies,
		shared: c.sharedState(), verdicts: verdictCache{parent: &c.verdicts},
	}
}

// Constraints returns the usable constraints of the latest Set.
func (c *Compiler) Constraints() []*Constraint {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(c.constraints)), isBroken)
}

// Compile builds the Set for the policy objects among the documents.
// It fails only if ctx ends, or if no child process can be started.
func (c *Compiler) Compile(ctx context.Context, documents []manifest.Document, options Options) (*Set, error) {
	return c.CompileWith(ctx, documents, options, TrialOptions{})
}

// CompileWith is Compile with control over how new code is tried.
func (c *Compiler) CompileWith(ctx context.Context, documents []manifest.Document, options Options, trial TrialOptions) (*Set, error) {
	set := &Set{Trials: Trials{}}
	byRole := map[Role][]manifest.Document{}
	documents = set.deduplicate(documents)
	set.addTriage(documents, options)
	for _, document := range documents {
		role := roleOfDocument(document)
		byRole[role] = append(byRole[role], document)
	}
	set.selectAdmission(byRole)
	// Templates and trials are identified by their options, and do not depend on the environment.
	inEnvironment := options
	options.Environment = engine.Environment{}
	failed, err := set.runTrials(ctx, c.sharedState().trials, byRole, options, trial)
	if err != nil {
		return nil, err
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	compiled, err := c.compileTemplates(ctx, byRole[RoleTemplate], failed, options)
	if err != nil {
		return nil, err
	}
	templates := map[string]writtenTemplate{}
	for i, document := range byRole[RoleTemplate] {
		t := writtenTemplate{compiled[i], sourceFileOf(document)}
		templates[cmp.Or(strings.ToLower(t.kind), document.Object.GetName())] = t
		set.addTemplateProblems(t)
	}
	set.addExpansions(byRole[RoleExpansion], options)
	set.addMutators(byRole[RoleMutator])
	set.addProviders(c.Providers, byRole[RoleProvider], options)
	for _, document := range byRole[RoleConstraint] {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		c.addConstraint(set, document, templates[strings.ToLower(document.Object.GetKind())], failed[document.Object], options)
	}
	if err := c.addNativeConstraints(ctx, set, byRole, failed, inEnvironment); err != nil {
		return nil, err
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

// deduplicate keeps the last definition of each policy or parameter object, as kubectl apply would.
// Overriding a different definition is a gap, since that one is not audited.
func (s *Set) deduplicate(documents []manifest.Document) []manifest.Document {
	var kept []manifest.Document
	positions, isParameter := map[DocumentID]int{}, ParameterFilter(documents)
	for _, document := range documents {
		if !IsPolicy(document) && !isParameter(document) {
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
			s.gap(finding.PolicyIgnored, kept[i], "it is not used, because %s defines it differently", document.Location())
		}
		kept[i] = document
	}
	return kept
}

// compileTemplates returns a template for each document. It compiles only those that are new and have passed their trial.
func (c *Compiler) compileTemplates(
	ctx context.Context, documents []manifest.Document, failed trialErrors, options Options,
) ([]*template, error) {
	compiled := make([]*template, len(documents))
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i, document := range documents {
		version := fingerprint(withoutAnnotations(document.Object).Object, options)
		if err := failed[document.Object]; err != nil {
			compiled[i] = failedTemplate(document.Object, version, err)
		} else if compiled[i] = c.templates[version]; compiled[i] == nil || compiled[i].failedTrial {
			group.Go(func() error {
				if ctx.Err() == nil {
					compiled[i] = c.compileTemplate(document.Object, version, options)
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

// addConstraint adds a constraint to the Set, even a broken one. t is zero if it has no template.
func (c *Compiler) addConstraint(set *Set, document manifest.Document, t writtenTemplate, trialErr error, options Options) {
	source := specOnly(document.Object).DeepCopy()
	next := c.newConstraint(source, options)
	next.expansions, next.file, next.codeFile = set.expansions, sourceFileOf(document), t.file
	if next.Err = next.bindProviders(set.access, next.load(source, t.template, trialErr, options)); next.Err != nil {
		set.gap(finding.PolicyInvalid, document, "not evaluated: %v", next.Err)
	} else if !next.action.applies() {
		set.note(finding.PolicyIgnored, document, "not evaluated: none of its scoped actions names %s", options.EnforcementPoint)
		return
	}
	next.useMutators(set.mutators)
	next.ExpansionGaps = set.expansionGapsOf(next)
	c.add(set, next, options)
	if next.Err != nil {
		return
	}
	if where := next.analyse(object.Kind{}).NeedsAdmission; where != "" {
		set.note(finding.PolicyWarning, document,
			"it may never fire in an audit, which has no operation, userInfo or oldObject: see %s", withFileLines(t.file.Document, where))
	}
}

func (c *Compiler) newConstraint(source *unstructured.Unstructured, options Options) *Constraint {
	return &Constraint{
		Constraint: finding.Constraint{Kind: source.GetKind(), Name: source.GetName()},
		Key:        string(fingerprint(source.GetKind(), source.GetName(), source.GetUID())[:keyLength]),
		reads:      &readsCache{byKind: map[object.Kind]*engine.Reads{}},
		verdicts:   &c.verdicts,
		cost:       &costCounters{},

		noShortcuts: options.NoShortcuts,
		ownerKey:    options.OwnerKey,
	}
}

// add gives a loaded constraint its limits, and what it can take over from the previous Set.
func (c *Compiler) add(set *Set, next *Constraint, options Options) {
	if next.ownerKey != "" && next.Err == nil {
		next.Version = fingerprint(next.Version, next.ownerKey)
	}
	next.limiter = limiter.New(limiter.Config{
		Heap: &c.sharedState().heap, Timeout: options.Timeout, WallClock: options.AllowNetwork && next.Needs.Nondeterministic,
	})
	if last := c.constraints[next.Key]; last != nil {
		next.cost = last.cost
		if last.Version == next.Version {
			next.reads, next.limiter = last.reads, last.limiter
		}
	}
	set.Constraints = append(set.Constraints, next)
}

// fingerprint hashes values that came from JSON, and so encode without error.
func fingerprint(values ...any) object.Digest {
	encoded, _ := json.Marshal(values)
	return object.Sum(encoded)
}
