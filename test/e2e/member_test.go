package e2e

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
	"github.com/shardkeeper/shardkeeper/test/testbed"
	"github.com/shardkeeper/shardkeeper/test/testbed/remote"
)

// member is a running process of a pool.
type member struct {
	*testbed.Process
	t   testing.TB
	url string
}

func (m *member) get(path string) (code int, body string, err error) {
	return remote.URL(m.url).Get(path)
}

func (m *member) status() (api.Status, error) { return remote.URL(m.url).Status() }

// findings returns all pages, and the problems that came with them.
func (m *member) findings(filter api.Filter) (all []finding.Finding, problems []finding.Problem, err error) {
	for page, err := range remote.URL(m.url).Pages(filter, api.MaxLimit) {
		if err != nil {
			return nil, nil, err
		}
		if page.Complete == finding.HasGap(page.Problems) {
			m.t.Errorf("complete is %t, with the problems %v", page.Complete, page.Problems)
		}
		all = append(all, page.Items...)
		problems = append(problems, page.Problems...)
	}
	return all, finding.SortProblems(problems), nil
}

// terminate ends processes, which must exit cleanly.
func terminate(members ...*member) {
	for _, m := range members {
		m.Signal(syscall.SIGTERM)
		state := m.Wait()
		require.True(m.t, state.Success(), "%s: %v", m.Name, state)
	}
}

// peakResident returns the peak resident size. Outside Linux it returns the current size.
func (m *member) peakResident() int64 {
	if runtime.GOOS != "linux" {
		return int64(metric("process_resident_memory_bytes", m))
	}
	used, err := m.Usage()
	require.NoError(m.t, err)
	return used.PeakBytes
}

// summarize returns lines like "marked shop/cart", followed by "error" and "stale" where those apply.
func summarize(findings []finding.Finding) []string {
	lines := make([]string, len(findings))
	for i, f := range findings {
		lines[i] = f.Constraint.Name + " " + object.Key{Namespace: f.Object.Namespace, Name: f.Object.Name}.String()
		if f.Error {
			lines[i] += " error"
		}
		if f.Stale {
			lines[i] += " stale"
		}
	}
	return lines
}

func sameLines(want, got []string) error {
	if slices.Equal(slices.Sorted(slices.Values(want)), slices.Sorted(slices.Values(got))) {
		return nil
	}
	diff := cmp.Diff(want, got, cmpopts.SortSlices(strings.Compare), cmpopts.EquateEmpty())
	return fmt.Errorf("got %d findings, want %d (-want +got):\n%s", len(got), len(want), diff[:min(len(diff), 4000)])
}

// expect waits until the pool is complete and has exactly these findings, as summarize writes them.
func (m *member) expect(want ...string) api.Status {
	m.t.Helper()
	return m.expectGap("", want...)
}

// expectGap waits for exactly these findings, and for a gap that contains the text.
func (m *member) expectGap(text string, want ...string) api.Status {
	m.t.Helper()
	return m.await(func(status api.Status) error {
		if text == "" && !status.Complete {
			return fmt.Errorf("not complete: %v", status.Problems)
		}
		if text != "" && (status.Complete || !hasProblem(status, finding.SeverityGap, text)) {
			return fmt.Errorf("no gap says %q: %v", text, status.Problems)
		}
		found, _, err := m.findings(api.Filter{})
		if err == nil {
			err = sameLines(want, summarize(found))
		}
		if err == nil && (status.Violations == nil || *status.Violations != len(want)) {
			err = fmt.Errorf("the total is not %d: %+v", len(want), status.Totals)
		}
		return err
	})
}

func (m *member) await(check func(api.Status) error) (status api.Status) {
	m.t.Helper()
	testbed.Eventually(m.t, func() (err error) {
		if status, err = m.status(); err == nil {
			err = check(status)
		}
		return err
	})
	return status
}

// awaitWorkers waits until the pool is complete and has exactly these workers, each with some work.
func (m *member) awaitWorkers(ids ...string) api.Status {
	m.t.Helper()
	return m.await(func(status api.Status) error {
		if !status.Complete ||
			!slices.EqualFunc(status.Workers, ids, func(w pool.Worker, id string) bool { return w.ID == id && w.Slices > 0 }) {
			return fmt.Errorf("the workers are %+v, and the problems %v", status.Workers, status.Problems)
		}
		return nil
	})
}

func (m *member) awaitNote(text string) {
	m.t.Helper()
	m.await(func(status api.Status) error {
		if !hasProblem(status, finding.SeverityNote, text) {
			return fmt.Errorf("no note says %q: %v", text, status.Problems)
		}
		return nil
	})
}

func hasProblem(status api.Status, severity finding.ProblemSeverity, text string) bool {
	return slices.ContainsFunc(status.Problems, func(p finding.Problem) bool {
		return p.Severity == severity && strings.Contains(p.String(), text)
	})
}

func kindIn(status api.Status, name string) pool.Kind {
	for _, kind := range status.Kinds {
		if kind.Kind.Kind == name {
			return kind
		}
	}
	return pool.Kind{}
}

// watchTotal polls the total of violations. The returned function stops that, and returns the totals in order,
// without consecutive repeats.
func (m *member) watchTotal() func() []string {
	return watch(m.t, func() string {
		switch status, err := m.status(); {
		case err != nil:
			return err.Error()
		case status.Violations == nil:
			return "not ready"
		default:
			return strconv.Itoa(*status.Violations)
		}
	})
}

func watch(t testing.TB, read func() string) func() []string {
	ctx, stop := context.WithCancel(t.Context())
	seen := make(chan []string, 1)
	go func() {
		var values []string
		for next := true; next; next = loop.Sleep(ctx, 20*time.Millisecond) {
			values = append(values, read())
		}
		seen <- slices.Compact(values)
	}()
	return func() []string {
		stop()
		return <-seen
	}
}

// series returns the values of a metric, by their labels as they are printed.
func (m *member) series(name string) map[string]float64 {
	m.t.Helper()
	values, err := remote.URL(m.url).Series(name)
	require.NoError(m.t, err)
	return values
}

// metric sums the series of a metric over members.
func metric(name string, members ...*member) (sum float64) {
	for _, m := range members {
		for _, value := range m.series(name) {
			sum += value
		}
	}
	return sum
}
