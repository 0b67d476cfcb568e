package trend

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/api/search"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

// maxGroups is the most groups in a trend. The others are added up under OtherGroup.
const maxGroups = 50

// OtherGroup stands for all values beyond a limit.
const OtherGroup = "other"

// Query selects from a History.
type Query struct {
	Since time.Time
	// GroupBy is one of api.TrendGroups.
	GroupBy string
	// NeedsDetail means that the answer depends on the totals' namespaces or owners.
	NeedsDetail bool
	Selects     func(search.TotalKey) bool
}

// History is what the ledger holds at one moment. It is immutable.
type History struct {
	points series
	// Handovers has the newest first.
	Handovers []api.Handover
}

// Keys yields the key of every total, perhaps several times.
func (h History) Keys(yield func(search.TotalKey) bool) {
	for _, p := range h.points {
		for k := range p.entries {
			if !yield(k.Value()) {
				return
			}
		}
	}
}

// Trend leaves the result's Coverage empty. It has no point at which only totals outside the query have changed.
func (h History) Trend(q Query) api.Trend {
	trend := api.Trend{Points: []api.TrendPoint{}, Fixes: map[string]api.Fixes{}}
	groups := h.groupNames(q)
	running := api.TrendPoint{Actions: map[string]int{}, Groups: map[string]int{}}
	add := func(totals map[string]int, name string, delta int) {
		if totals[name] += delta; totals[name] == 0 {
			delete(totals, name)
		}
	}
	for i, p := range h.points {
		for k, e := range p.entries {
			group, selected := groups[k]
			if !selected {
				continue
			}
			total := k.Value()
			add(running.Actions, total.Action, e.Delta)
			if total.Exempt {
				running.Exempt += e.Delta
			} else {
				add(running.Groups, group, e.Delta)
			}
			if severity := groupOf(total, "severity"); e.Fixes > 0 && !p.Time.Before(q.Since) {
				fixes := trend.Fixes[severity]
				seconds := fixes.MeanSeconds*float64(fixes.Count) + float64(e.FixSeconds)
				trend.Fixes[severity] = api.Fixes{Count: fixes.Count + e.Fixes, MeanSeconds: seconds / float64(fixes.Count+e.Fixes)}
			}
		}
		if i+1 < len(h.points) && !h.points[i+1].Time.After(q.Since) {
			continue
		}
		next := api.TrendPoint{Time: slices.MaxFunc([]time.Time{p.Time, q.Since}, time.Time.Compare).UTC(), Groups: map[string]int{}}
		if p.Ready && (!p.Coarse || !q.NeedsDetail) {
			next.Complete = p.Complete
			next.Actions, next.Groups, next.Exempt = maps.Clone(running.Actions), maps.Clone(running.Groups), running.Exempt
		}
		if len(trend.Points) == 0 || !sameTotals(trend.Points[len(trend.Points)-1], next) {
			trend.Points = append(trend.Points, next)
		}
	}
	return trend
}

func sameTotals(a, b api.TrendPoint) bool {
	return a.Complete == b.Complete && (a.Actions == nil) == (b.Actions == nil) && a.Exempt == b.Exempt &&
		maps.Equal(a.Actions, b.Actions) && maps.Equal(a.Groups, b.Groups)
}

// groupNames returns the group of each selected key. The groups that have had the most findings keep their names.
func (h History) groupNames(q Query) map[key]string {
	groups, rejected, sizes := map[key]string{}, map[key]bool{}, map[string]int{}
	for _, p := range h.points {
		for k, e := range p.entries {
			if _, known := groups[k]; rejected[k] || (!known && !q.Selects(k.Value())) {
				rejected[k] = true
				continue
			} else if !known {
				groups[k] = groupOf(k.Value(), q.GroupBy)
			}
			sizes[groups[k]] += max(e.Delta, 0)
		}
	}
	name := LargestNames(sizes, maxGroups)
	for k, group := range groups {
		groups[k] = name(group)
	}
	return groups
}

// LargestNames returns a function that turns every name but those with the largest sizes into OtherGroup.
func LargestNames(sizes map[string]int, limit int) func(string) string {
	names := slices.SortedFunc(maps.Keys(sizes),
		func(a, b string) int { return cmp.Or(cmp.Compare(sizes[b], sizes[a]), cmp.Compare(a, b)) })
	kept := map[string]string{}
	for _, name := range names[:min(len(names), limit)] {
		kept[name] = name
	}
	return func(name string) string { return cmp.Or(kept[name], OtherGroup) }
}

func groupOf(total search.TotalKey, by string) string {
	var name string
	switch by {
	case "constraint":
		name = total.Constraint.String()
	case "category":
		name = total.Category
	case "owner":
		name = total.Owner
	case "namespace":
		name = total.Namespace
	default:
		name = string(total.Severity)
	}
	return finding.OrNone(name)
}
