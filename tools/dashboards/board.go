package main

import (
	"regexp"
	"strings"

	"github.com/grafana/grafana-foundation-sdk/go/cog"
	"github.com/grafana/grafana-foundation-sdk/go/cog/variants"
	"github.com/grafana/grafana-foundation-sdk/go/common"
	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
	"github.com/grafana/grafana-foundation-sdk/go/prometheus"
)

const tag = "shardkeeper"

type panel = cog.Builder[dashboard.Panel]

// board is a dashboard that shows one pool at a time. Aggregating over several pools would let a
// complete pool hide another's gap.
type board struct {
	name, title string
	panels      []panel
}

//nolint:staticcheck // Grafana before 12 reads only this older model.
func (b board) build() (dashboard.Dashboard, error) {
	builder := dashboard.NewDashboardBuilder("Shardkeeper / "+b.title).Uid(tag+"-"+b.name).Tags([]string{tag}).
		Time("now-3h", "now").Refresh("30s").Tooltip(dashboard.DashboardCursorSyncCrosshair).
		Link(dashboard.NewDashboardLinkBuilder("Shardkeeper").Type(dashboard.DashboardLinkTypeDashboards).
			Tags([]string{tag}).IncludeVars(true).KeepTime(true)).
		WithVariable(dashboard.NewDatasourceVariableBuilder("datasource").Label("Data source").Type("prometheus")).
		WithVariable(variable("job", `label_values(shardkeeper_complete, job)`)).
		WithVariable(variable("namespace", `label_values(shardkeeper_complete{job="$job"}, namespace)`))
	for _, p := range b.panels {
		builder.WithPanel(p)
	}
	built, err := builder.Build()
	for i, p := range built.Panels {
		p.Panel.Id = new(uint32(i + 1))
		p.Panel.Datasource = new(datasource())
	}
	return built, err
}

func datasource() common.DataSourceRef {
	return common.DataSourceRef{Type: new("prometheus"), Uid: new("${datasource}")}
}

func variable(name, query string) *dashboard.QueryVariableBuilder {
	return dashboard.NewQueryVariableBuilder(name).Datasource(datasource()).Query(dashboard.StringOrMap{String: &query}).
		Refresh(dashboard.VariableRefreshOnTimeRangeChanged).Sort(dashboard.VariableSortAlphabeticalAsc)
}

// query is PromQL in which {} stands for the chosen pool, and [] for a rate's range.
type query struct{ legend, expr string }

func (q query) expand() string {
	ofPool := regexp.MustCompile(`\{([^{}]*)\}`).ReplaceAllString(q.expr, `{namespace="$$namespace", job="$$job", $1}`)
	return strings.NewReplacer(", }", "}", "[]", "[$__rate_interval]").Replace(ofPool)
}

func refID(i int) string { return string(rune('A' + i)) }

// targets finishes each query with a method such as Range or Instant.
func targets(queries []query, finish func(*prometheus.DataqueryBuilder) *prometheus.DataqueryBuilder) []cog.Builder[variants.Dataquery] {
	built := make([]cog.Builder[variants.Dataquery], len(queries))
	for i, q := range queries {
		built[i] = finish(prometheus.NewDataqueryBuilder().RefId(refID(i)).Datasource(datasource()).Expr(q.expand()).LegendFormat(q.legend))
	}
	return built
}
