package policy_test

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/policy/engine"
	"github.com/shardkeeper/shardkeeper/internal/policy/mutation"
)

//nolint:gochecknoglobals // Flags of the test binary.
var (
	gatorPath     = flag.String("gator", "", "the path of Gatekeeper's gator, to compare mutators with")
	mutationCases = flag.Int("mutation-cases", 150, "how many cases of mutators and workloads to generate")
	mutationSeed  = flag.Uint64("mutation-seed", 1, "the seed of the first such case")
)

// mutationPolicies has a constraint that shows each generated object, and one that reads and matches little, and so is often cached.
func mutationPolicies() string {
	whole := policies(rego(`violation[{"msg": json.marshal(input.review.object)}] { true }`), "", "match: {source: Generated}")
	narrow := policies(rego(`violation[{"msg": json.marshal(c.image)}] {
		c := input.review.object.spec.containers[_]; not c.securityContext.privileged }`),
		"", "match: {kinds: [{kinds: [Pod]}], labelSelector: {matchLabels: {a: x}}}")
	return whole + "\n---\n" + strings.NewReplacer("Rule", "Narrow", "rule", "narrow").Replace(narrow) + workloadExpanders()
}

// auditMutated returns each finding as "OBJECT CONSTRAINT MESSAGE", and the objects that have an error finding.
// It prunes the objects to the constraints' masks.
func auditMutated(t *testing.T, set *policy.Set, objects string) (found, failed []string) {
	namespaces := map[string]*engine.Namespace{}
	for _, d := range parse(t, strings.TrimPrefix(objects, "\n---\n")) {
		kind := object.Kind(d.Object.GroupVersionKind())
		mask := policy.BaseMask()
		for _, c := range set.Constraints {
			c.AddToMasks(object.Resource{Kind: kind, Namespaced: kind != object.NamespaceKind()}, mask, policy.BaseMask())
		}
		body, err := json.Marshal(d.Object.Object)
		require.NoError(t, err)
		pruned, err := object.Raw{Body: mask.Normalize().AppendPruned(nil, body)}.Decode()
		require.NoError(t, err)
		if kind == object.NamespaceKind() {
			namespaces[pruned.GetName()] = engine.NewNamespace(pruned)
		}
		review := policy.NewReview(pruned)
		review.Namespace = namespaces[pruned.GetNamespace()]
		for _, c := range set.Constraints {
			for _, result := range c.Evaluate(t.Context(), review).Results {
				found = append(found, fmt.Sprint(pruned.GetName(), " ", c.Kind, " ", result.Message))
				if result.Error {
					failed = append(failed, pruned.GetName())
				}
			}
		}
	}
	slices.Sort(found)
	return found, failed
}

func TestShortcutsChangeNoFindingUnderGeneratedMutators(t *testing.T) {
	fast, slow, mutated := base.Fork(), base.Fork(), 0
	plain := compile(t, mutationPolicies())
	for i := range uint64(*mutationCases) {
		mutators, objects := generatedCase(*mutationSeed + i)
		want, _ := auditMutated(t, compileWith(t, slow, mutationPolicies()+mutators, withoutShortcuts), objects)
		got, _ := auditMutated(t, compileWith(t, fast, mutationPolicies()+mutators), objects)
		require.Equal(t, want, got, "seed %d", *mutationSeed+i)
		if without, _ := auditMutated(t, plain, objects); !slices.Equal(got, without) {
			mutated++
		}
	}
	require.Greater(t, mutated, *mutationCases/2, "most cases must have a mutator that changes something")
}

func TestGeneratedMutatorsGiveTheFindingsOfGator(t *testing.T) {
	if *gatorPath == "" {
		t.Skip("it needs Gatekeeper's gator; give its path with -gator")
	}
	compiler, file, counts := base.Fork(), filepath.Join(t.TempDir(), "case.yaml"), map[string]int{}
	plain := compile(t, mutationPolicies())
	for i := range uint64(*mutationCases) {
		mutators, objects := generatedCase(*mutationSeed + i)
		about := fmt.Sprint("seed ", *mutationSeed+i, mutators, objects)
		require.NoError(t, os.WriteFile(file, []byte("---\n"+mutationPolicies()+mutators+objects), 0o600))
		want, refusal := runGator(t, file)
		set := compileWith(t, compiler, mutationPolicies()+mutators)
		got, failed := auditMutated(t, set, objects)

		var valid []*mutation.Mutator
		documents := parse(t, strings.TrimPrefix(mutators, "\n---\n"))
		for _, d := range documents {
			if m, err := mutation.Parse(d.Object); err == nil {
				valid = append(valid, m)
			}
		}
		// gator stops at the first error of any sort.
		switch {
		case len(valid) < len(documents):
			require.Contains(t, refusal, "error parsing resources", about)
			counts["cases with an invalid mutator"]++
		case len(mutation.Conflicts(valid)) > 0:
			require.Contains(t, refusal, "conflicting schemas", about)
			counts["cases with a conflict"]++
		case len(failed) > 0:
			require.Contains(t, refusal, "expanding resource "+failed[0], about)
			counts["cases in which a mutation fails"]++
			if strings.Contains(refusal, "not converging") {
				require.Contains(t, fmt.Sprint(got), "do not converge", about)
				counts["of those, by not converging"]++
			}
		default:
			require.Empty(t, refusal, about)
			require.False(t, finding.HasGap(set.Problems), about)
			require.Equal(t, want, got, about)
			counts["cases with equal findings"]++
			counts["findings"] += len(got)
			if without, _ := auditMutated(t, plain, objects); !slices.Equal(got, without) {
				counts["of those cases, changed by a mutator"]++
			}
		}
	}
	t.Log(counts)
}

// runGator returns the findings in the form of auditMutated, or else gator's error.
func runGator(t *testing.T, file string) (found []string, refusal string) {
	command := exec.CommandContext(t.Context(), *gatorPath, "test", "--filename", file, "--output", "json")
	var stderr bytes.Buffer
	command.Stderr = &stderr
	// Its exit code is 1 for violations and for errors alike.
	output, err := command.Output()
	require.NotNil(t, command.ProcessState, err)
	if stderr.Len() > 0 {
		return nil, stderr.String()
	}
	var results []struct {
		Msg             string
		Constraint      struct{ Kind string }
		ViolatingObject struct{ Metadata struct{ Name string } }
	}
	require.NoError(t, json.Unmarshal(output, &results))
	for _, result := range results {
		found = append(found, fmt.Sprint(result.ViolatingObject.Metadata.Name, " ", result.Constraint.Kind, " ", result.Msg))
	}
	slices.Sort(found)
	return found, ""
}
