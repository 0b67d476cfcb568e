package server

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/api/search"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/policy/triage"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// triageModel is a plain statement of what the fixture's policies say about findings.
type triageModel struct {
	severities map[finding.Constraint]finding.Severity
	// exemptNamespace and exemptLabel each have an Exemption for all constraints. That for exemptLabel has expired if labelExpired is set.
	exemptNamespace, exemptLabel string
	labelExpired                 bool
}

// publishRandomTriage publishes policies with the owner key "team".
func (f *fixture) publishRandomTriage(random *rand.Rand) triageModel {
	m := triageModel{
		severities:      map[finding.Constraint]finding.Severity{},
		exemptNamespace: pick(random, "a", "ab", "absent"), exemptLabel: pick(random, "x", "y"), labelExpired: random.IntN(3) == 0,
	}
	const exemption = `{apiVersion: shardkeeper.io/v1alpha1, kind: Exemption, metadata: {name: %s},
		spec: {constraints: [{kind: "*"}], match: {%s}, reason: r, expiresAt: "%d-01-01T00:00:00Z"}}`
	documents := []string{
		fmt.Sprintf(exemption, "by-namespace", "namespaces: ["+m.exemptNamespace+"]", 2999),
		fmt.Sprintf(exemption, "by-label", "labelSelector: {matchLabels: {app: '"+m.exemptLabel+"'}}",
			map[bool]int{true: 2000, false: 2998}[m.labelExpired]),
	}
	for _, c := range f.plan.Constraints {
		m.severities[c.Constraint] = pick(random, "", finding.High, finding.Low)
		documents = append(documents, fmt.Sprintf(`{apiVersion: constraints.gatekeeper.sh/v1beta1, kind: %s,
			metadata: {name: %s, annotations: {shardkeeper.io/severity: %q}}}`, c.Kind, c.Name, m.severities[c.Constraint]))
	}
	content := manifest.Read("test", strings.NewReader("---\n"+strings.Join(documents, "\n---\n")))
	require.NoError(f.t, content.Err())
	var err error
	f.policies, err = json.Marshal(pool.Policies{Documents: content.Documents, Options: policy.Options{OwnerKey: "team"}})
	require.NoError(f.t, err)
	f.publish()
	return m
}

// apply returns all findings of the fixture's model, with their triage.
func (m triageModel) apply(f *fixture) []finding.Finding {
	all := f.expected(api.Filter{})
	for i := range all {
		found := &all[i]
		found.Severity, found.Owner = m.severities[found.Constraint], cmp.Or(found.Metadata.Owner(), teams()[found.Object.Namespace])
		if !found.Error && found.Object.Scope() == m.exemptNamespace {
			found.Exemption, found.MatchingExemptions = &finding.Exemption{Name: "by-namespace"}, []string{"by-namespace"}
		}
		if !found.Error && found.Metadata.Labels()["app"] == m.exemptLabel {
			found.MatchingExemptions = append(found.MatchingExemptions, "by-label")
			if !m.labelExpired && !found.Exempt() {
				found.Exemption = &finding.Exemption{Name: "by-label"}
			}
		}
	}
	return all
}

func triageLines(findings []finding.Finding) (lines []string) {
	for _, f := range findings {
		exemption := cmp.Or(f.Exemption, &finding.Exemption{})
		lines = append(lines, fmt.Sprintln(f.Constraint, f.Object, f.Message, f.Severity, f.Owner, exemption.Name))
	}
	slices.Sort(lines)
	return lines
}

func TestTriageAgreesWithAPlainScanWhileFindingsAndPoliciesChange(t *testing.T) {
	f, rounds := newRandomFixture(t, 150)
	random := rand.New(rand.NewPCG(19, 2))
	for range 80 {
		f.commitRandom(random)
	}
	f.finishFirstAudit()
	model, matched := f.publishRandomTriage(random), 0
	for range rounds {
		if f.commitRandom(random); random.IntN(3) == 0 {
			model = f.publishRandomTriage(random)
		}
		filter := api.Filter{
			Severities: someOf(random, "high", "low", "none"), Owners: someOf(random, "red", "own, inc", "none"),
			Exempt: rarely(random, "true", "false"), Exemptions: strings.Fields(rarely(random, "by-label")),
		}
		all := model.apply(f)
		want := slices.DeleteFunc(slices.Clone(all), func(found finding.Finding) bool {
			among := func(values []string, value string) bool {
				return len(values) == 0 || slices.Contains(values, cmp.Or(value, "none"))
			}
			return !among(filter.Severities, string(found.Severity)) || !among(filter.Owners, found.Owner) ||
				cmp.Or(filter.Exempt, fmt.Sprint(found.Exempt())) != fmt.Sprint(found.Exempt()) ||
				(len(filter.Exemptions) > 0 && !slices.Contains(found.MatchingExemptions, "by-label"))
		})
		matched += len(want)
		require.Equal(t, triageLines(want), triageLines(f.violations(filter, 100)), "%+v", filter)

		order := finding.Order(pick(random, finding.Orders()...))
		var sorted []finding.Finding
		var page api.SearchResult
		for more := true; more; more = page.Continue != "" {
			page = get[api.SearchResult](f, fmt.Sprintf("%s?sort=%s&limit=%d&continue=%s&%s",
				api.SearchPath, order, pick(random, 7, 40), page.Continue, filter.Values().Encode()))[0]
			sorted = append(sorted, page.Items...)
		}
		require.Equal(t, triageLines(want), triageLines(sorted), "%s %+v", order, filter)
		require.True(t, slices.IsSortedFunc(sorted, func(a, b finding.Finding) int { return order.KeyOf(&a).Compare(order.KeyOf(&b)) }),
			order)
		requireCounts(t, want, page.Owners, func(f finding.Finding) string { return finding.OrNone(f.Owner) })
		requireCounts(t, want, page.Severities, func(f finding.Finding) string { return finding.OrNone(f.Severity) })

		for _, usage := range get[triage.Report](f, api.ExemptionsPath)[0].Items {
			covered := slices.DeleteFunc(slices.Clone(all),
				func(f finding.Finding) bool { return !slices.Contains(f.MatchingExemptions, usage.Name) })
			require.Len(t, covered, usage.Findings, usage.Name)
		}
		requirePriorities(t, all, get[api.Priorities](f, api.PrioritiesPath+"?limit=5")[0])
	}
	require.Greater(t, matched, 10*rounds)
}

func requirePriorities(t *testing.T, all []finding.Finding, got api.Priorities) {
	// A score is the highest rank, the findings of that rank, and all findings.
	scores := map[string][]int{}
	for _, found := range slices.SortedFunc(slices.Values(all), finding.BySeverity.Compare) {
		if name := found.Object.Namespace + " " + found.WorkloadOrSelf().String(); !found.Exempt() {
			if scores[name] == nil {
				scores[name] = []int{found.Severity.Rank(), 0, 0}
			}
			if scores[name][2]++; found.Severity.Rank() == scores[name][0] {
				scores[name][1]++
			}
		}
	}
	require.Len(t, scores, got.WorkloadCount)
	best := slices.SortedFunc(maps.Values(scores), func(a, b []int) int { return slices.Compare(b, a) })
	require.Len(t, got.Workloads, min(len(best), 5))
	for i, w := range got.Workloads {
		require.Equal(t, best[i], scores[w.Namespace+" "+w.Workload.String()])
		require.Equal(t, []int{best[i][0], best[i][2]}, []int{w.Severity.Rank(), w.Findings})
	}
}

// violations returns, for each violation of a workload, whether some finding of it is not exempt.
func violations(findings []finding.Finding) map[string]bool {
	counts := map[string]bool{}
	for _, f := range findings {
		counts[violationName(f)] = counts[violationName(f)] || !f.Exempt()
	}
	return counts
}

func violationName(f finding.Finding) string {
	return fmt.Sprintln(f.Constraint, f.Object.Namespace, f.WorkloadOrSelf(), f.Error, f.Message)
}

func TestChangesByWorkloadAgreeWithComparingWholeStates(t *testing.T) {
	f, rounds := newRandomFixture(t, 300)
	random := rand.New(rand.NewPCG(19, 3))
	f.finishFirstAudit()
	model := f.publishRandomTriage(random)
	read := func() *search.Findings {
		for {
			_, findings, err := f.api.config.Indexer.Latest(t.Context(), f.api.observer)
			if require.NoError(t, err); findings.Exact {
				return findings
			}
		}
	}
	last, changed := read(), 0
	for range rounds {
		before := violations(model.apply(f))
		if random.IntN(4) == 0 {
			model = f.publishRandomTriage(random)
		}
		// counted holds each violation that was not exempt after some commit, or at the end.
		counted := map[string]bool{}
		note := func() {
			for name, counts := range violations(model.apply(f)) {
				counted[name] = counted[name] || counts
			}
		}
		sameModel := maps.Equal(before, violations(model.apply(f)))
		for i := random.IntN(4); i > 0 && sameModel; i-- {
			f.commitRandom(random)
			note()
		}
		note()
		var want []string
		now := violations(model.apply(f))
		for name := range counted {
			if counted[name] && !before[name] {
				want = append(want, "opened "+name)
			}
		}
		for name := range mergeKeys(before, counted) {
			violator, _, isViolation := strings.Cut(name, " false ")
			failing := isViolation && slices.ContainsFunc(slices.Collect(maps.Keys(now)),
				func(other string) bool { return strings.HasPrefix(other, violator+" true ") })
			if _, remains := now[name]; (before[name] || counted[name]) && !remains && !failing {
				want = append(want, "resolved "+name)
			}
		}
		current := read()
		from := search.Checkpoint{Journal: last.View.Journal.Number, Triage: last.Triage.Snapshot, Time: time.Now()}
		changes, err := current.ChangesSince(t.Context(), f.api.config.Ledger, from, time.Now())
		require.NoError(t, err)
		var got []string
		for _, change := range changes {
			got = append(got, string(change.Type)+" "+violationName(change.Finding))
		}
		require.ElementsMatch(t, want, got)
		last, changed = current, changed+len(got)
	}
	require.Greater(t, changed, rounds)
}

func TestAnEditOfAllFindingsIsNotHeldInMemory(t *testing.T) {
	f, _ := newRandomFixture(t, 0)
	f.api.config.Ledger.SetHistoryBytes(ledger.DefaultHistoryBytes)
	f.finishFirstAudit()
	for i := range 40 {
		f.commit(&f.plan.Streams[0], object.Key{Name: fmt.Sprint(i)}, f.plan.Constraints[0],
			finding.Result{EnforcementAction: finding.Deny, Message: strings.Repeat("x", 500_000)})
	}
	_, findings, err := f.api.config.Indexer.Latest(t.Context(), f.api.observer)
	require.NoError(t, err)
	_, err = findings.ChangesSince(t.Context(), f.api.config.Ledger, search.Checkpoint{Triage: findings.Triage.Snapshot}, time.Now())
	require.ErrorIs(t, err, search.ErrTooManyChanges)
}

func mergeKeys(a, b map[string]bool) map[string]bool {
	merged := maps.Clone(a)
	maps.Copy(merged, b)
	return merged
}

func TestATailHasTheLatestEventsAfterAGap(t *testing.T) {
	f, _ := newRandomFixture(t, 0)
	f.finishFirstAudit()
	for i := range 5 {
		f.commit(&f.plan.Streams[0], object.Key{Name: fmt.Sprint(i)}, f.plan.Constraints[0],
			finding.Result{EnforcementAction: finding.Deny})
	}
	events := get[finding.Event](f, api.HistoryPath+"?tail=2")
	require.Len(t, events, 4)
	require.Equal(t, []string{notAsked, "3", "4"}, []string{events[0].Reason, events[1].Finding.Object.Name, events[2].Finding.Object.Name})
}
