package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/api/search"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// search returns the counts of the last page, with the findings of all.
func (f *fixture) search(filter api.Filter, limit int) (all api.SearchResult) {
	for more := true; more; more = all.Continue != "" {
		target := fmt.Sprintf("%s?limit=%d&continue=%s&%s", api.SearchPath, limit, all.Continue, filter.Values().Encode())
		page := get[api.SearchResult](f, target)[0]
		require.LessOrEqual(f.t, len(page.Items), limit)
		page.Items = append(all.Items, page.Items...)
		all = page
	}
	return all
}

func (f *fixture) violations(filter api.Filter, limit int) (all []finding.Finding) {
	for next, more := "", true; more; more = next != "" {
		page := get[api.Page](f, fmt.Sprintf("%s?limit=%d&continue=%s&%s", api.ViolationsPath, limit, next, filter.Values().Encode()))[0]
		all = append(all, page.Items...)
		next = page.Continue
	}
	return all
}

func requireCounts(t *testing.T, findings []finding.Finding, got []api.Count, nameOf func(finding.Finding) string) {
	t.Helper()
	want := map[string]int{}
	for _, found := range findings {
		want[nameOf(found)]++
	}
	require.Len(t, got, len(want))
	for i, count := range got {
		require.Equal(t, want[count.Name], count.Findings, count.Name)
		require.LessOrEqual(t, count.Findings, got[max(i-1, 0)].Findings)
	}
}

func TestSearchAndExportAgreeWithAPlainScanWhileFindingsChange(t *testing.T) {
	f, rounds := newRandomFixture(t, 300)
	random := rand.New(rand.NewPCG(8, 1))
	for range 80 {
		f.commitRandom(random)
	}
	for _, path := range []string{api.SearchPath, api.ExportPath} {
		require.Equal(t, http.StatusServiceUnavailable, f.request(http.MethodGet, path).Code, "a part of a first audit is never shown")
	}
	f.finishFirstAudit()
	matched := 0
	for range rounds {
		for range random.IntN(4) {
			f.commitRandom(random)
		}
		filter := randomFilter(random)
		want := f.expected(filter)
		got := f.search(filter, pick(random, 3, 7, 100))
		requireSame(t, want, got.Items, "%+v", filter)
		requireSame(t, want, get[finding.Finding](f, api.ExportPath+"?format=jsonl&"+filter.Values().Encode()), "%+v", filter)
		require.Equal(t, len(want), got.Total)
		requireCounts(t, want, got.Constraints, func(f finding.Finding) string { return f.Constraint.String() })
		requireCounts(t, want, got.Kinds, func(f finding.Finding) string { return f.Object.Kind })
		requireCounts(t, want, got.Namespaces, func(f finding.Finding) string {
			return map[bool]string{true: f.Object.Name, false: f.Object.Namespace}[f.Object.Kind == "Namespace"]
		})
		for _, action := range []string{finding.Deny, finding.Warn, finding.DryRun} {
			lacks := func(found finding.Finding) bool { return !naiveSelects(api.Filter{Actions: []string{action}}, found) }
			require.Len(t, slices.DeleteFunc(slices.Clone(want), lacks), got.Effective[action], action)
		}
		filter.Search = ""
		requireSame(t, f.expected(filter), f.violations(filter, pick(random, 5, 100)), "%+v", filter)
		matched += len(want)
	}
	require.Greater(t, matched, rounds)
}

func TestASearchFindsPhrasesAndPastedMessages(t *testing.T) {
	f := newFixture(t, ledger.NewEmbedded())
	f.finishFirstAudit()
	var long strings.Builder
	// This is more words than a search may have terms.
	for i := range 200 {
		fmt.Fprintf(&long, "w%d ", i)
	}
	messages := []string{`you must provide labels: {"owner"}`, `label "a b" is "missing`, "owner must\nprovide it", long.String()}
	f.commitPod("cart", messages...)
	found := func(search string) (all []string) {
		for _, item := range f.search(api.Filter{Search: search}, 100).Items {
			all = append(all, item.Message)
		}
		return all
	}
	for _, message := range messages {
		for _, form := range []string{"%s", `"%s"`, "“%s”", "'%s'", "%.20s..."} {
			require.Contains(t, found(fmt.Sprintf(form, message)), message, form)
		}
	}
	require.Len(t, found("owner must provide"), 2)
	require.Equal(t, messages[2:3], found(`"owner must provide" cart`))
	require.Empty(t, found(`"provide must"`))
}

func TestEachValueThatNamesNothingGetsANote(t *testing.T) {
	f := newFixture(t, ledger.NewEmbedded())
	f.finishFirstAudit()
	notFound := func(value, message string) finding.Problem {
		return finding.Note(finding.NotFound, finding.Argument(value), "%s", message)
	}
	const query = "?namespace=shop&namespace=shpo&constraint=owner,onwer&kind=pods&kind=pdo&namespaceSelector=team%3Dgrey"
	for _, problems := range [][]finding.Problem{
		get[api.Page](f, api.ViolationsPath+query)[0].Problems, get[api.Page](f, api.SearchPath+query)[0].Problems,
		get[finding.Event](f, api.HistoryPath+query)[1].Problems,
	} {
		require.ElementsMatch(t, []finding.Problem{
			notFound("shpo", "no such namespace"), notFound("onwer", "no such constraint"),
			notFound("pdo", "no such kind is audited"), notFound("team=grey", "no such namespace"),
		}, slices.DeleteFunc(problems, finding.Problem.IsGap))
	}

	f.api.config.Namespaces = func(context.Context) (map[object.Key]object.Raw, error) { return nil, errors.New("forbidden") }
	for _, path := range []string{api.ViolationsPath, api.SearchPath, api.ExportPath, api.HistoryPath} {
		require.Equal(t, http.StatusServiceUnavailable, f.request(http.MethodGet, path+"?namespaceSelector=team").Code, path)
		require.Equal(t, http.StatusOK, f.request(http.MethodGet, path+"?namespace=shop").Code, path)
	}
}

func TestTheIndexIsLoadedAgainWhenTheJournalHasMovedOn(t *testing.T) {
	f := newFixture(t, ledger.NewEmbedded())
	f.finishFirstAudit()
	f.commitPod("fixed", "it is wrong")
	require.Equal(t, 1, f.search(api.Filter{}, 1).Total)
	f.commitPod("fixed")
	f.commitPod("new", "it is wrong")
	f.overflowJournal()
	requireSame(t, f.expected(api.Filter{}), f.search(api.Filter{}, 1).Items)
}

func (f *fixture) overflowJournal() {
	for i := range 5 {
		f.commitPod("large", strings.Repeat("x", 1<<20+i))
	}
	f.commitPod("large")
}

func TestAnIncompleteExportSaysSoInItsName(t *testing.T) {
	f := newFixture(t, ledger.NewEmbedded())
	f.finishFirstAudit()
	f.commitPod("cart", "=1+1")
	answer := f.request(http.MethodGet, api.ExportPath+"?format=csv")
	require.Contains(t, answer.Header().Get("Content-Disposition"), `"findings-INCOMPLETE.csv"`, "the worker has not reported")
	require.Contains(t, answer.Body.String(), ",'=1+1,")
}

// BenchmarkSearch has 400,000 findings on 100,000 Pods, of which a quarter name their Pod.
func BenchmarkSearch(b *testing.B) {
	l, _ := openRedis(b)
	f := newFixture(b, l)
	f.plan.Constraints = append(f.plan.Constraints,
		pool.Constraint{Constraint: finding.Constraint{Kind: "Limits", Name: "memory"}, Key: "limits"})
	writes := make([]ledger.Write, 100_000)
	for i := range writes {
		workload := finding.Workload{Kind: "Deployment", Name: fmt.Sprint("app-", i/10)}
		writes[i].Key = object.Key{Namespace: fmt.Sprint("team-", i/50), Name: fmt.Sprintf("%s-5d8f7c9b6-%05d", workload.Name, i)}
		for j, c := range f.plan.Constraints {
			message := fmt.Sprintf("container <%s> does not meet the requirements of %s", []string{writes[i].Key.Name, "main"}[min(j, 1)],
				c.Name)
			result := finding.Result{EnforcementAction: finding.Deny, Message: message, Details: json.RawMessage(`{}`), Workload: workload}
			writes[i].Records = append(writes[i].Records, recordOf(c, []finding.Result{result}))
		}
	}
	require.NoError(b, f.session.Commit(b.Context(), f.plan.Claim(f.plan.Reader(&f.plan.Streams[0])), writes))
	f.finishFirstAudit()

	b.Run("first", func(b *testing.B) {
		for b.Loop() {
			f.api.config.Indexer = search.NewIndexer(l, f.api.config.Policies)
			require.Equal(b, 400_000, get[api.SearchResult](f, api.SearchPath)[0].Total)
		}
		with := liveBytes()
		f.api.config.Indexer = search.NewIndexer(l, f.api.config.Policies)
		b.ReportMetric(float64(with-liveBytes())/(1<<20), "MiB")
	})
	for _, query := range []string{"limit=50", "search=app-4711+requirements", "namespace=team-7"} {
		b.Run(query, func(b *testing.B) {
			require.NotZero(b, get[api.SearchResult](f, api.SearchPath+"?"+query)[0].Total)
			for b.Loop() {
				f.request(http.MethodGet, api.SearchPath+"?"+query)
			}
		})
	}
}

func liveBytes() uint64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}
