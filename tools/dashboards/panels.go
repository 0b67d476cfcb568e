package main

import (
	"github.com/grafana/grafana-foundation-sdk/go/cog"
	"github.com/grafana/grafana-foundation-sdk/go/common"
	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
	"github.com/grafana/grafana-foundation-sdk/go/heatmap"
	"github.com/grafana/grafana-foundation-sdk/go/prometheus"
	"github.com/grafana/grafana-foundation-sdk/go/stat"
	"github.com/grafana/grafana-foundation-sdk/go/table"
	"github.com/grafana/grafana-foundation-sdk/go/timeseries"
	"github.com/grafana/grafana-foundation-sdk/go/units"
)

// Widths, in Grafana's 24 columns.
const (
	quarter = 6
	half    = 12
	full    = 24
)

// tile shows the current value. It uses an instant query, since a range query would keep showing a value that has gone.
func tile(title, description string, q query) *stat.PanelBuilder {
	return stat.NewPanelBuilder().Title(title).Description(description).Span(quarter).Height(4).
		Targets(targets([]query{q}, (*prometheus.DataqueryBuilder).Instant)).NoValue("UNKNOWN").
		ReduceOptions(common.NewReduceDataOptionsBuilder().Calcs([]string{"last"})).
		GraphMode(common.BigValueGraphModeNone).Orientation(common.VizOrientationAuto).
		Thresholds(colours("text"))
}

// alertTile turns red at a threshold. Grafana also uses the base colour when there is no data, so that is not green.
func alertTile(title, description string, from float64, q query) *stat.PanelBuilder {
	return tile(title, description, q).Thresholds(colours("orange", step(0, "green"), step(from, "red")))
}

func step(from float64, colour string) dashboard.Threshold {
	return dashboard.Threshold{Value: &from, Color: colour}
}

func colours(base string, steps ...dashboard.Threshold) *dashboard.ThresholdsConfigBuilder {
	return dashboard.NewThresholdsConfigBuilder().Mode(dashboard.ThresholdsModeAbsolute).
		Steps(append([]dashboard.Threshold{{Color: base}}, steps...))
}

// coverage is the first panel of every dashboard, since the others may be wrong while the audit is incomplete.
func coverage() panel {
	words := dashboard.ValueMap{Type: dashboard.MappingTypeValueToText, Options: map[string]dashboard.ValueMappingResult{
		"0": {Text: new("INCOMPLETE")}, "1": {Text: new("complete")},
	}}
	return tile("Audit", "Unless it is complete, findings may be missing or stale. shardkeeper status says why.",
		query{expr: `min(shardkeeper_complete{})`}).
		Mappings([]dashboard.ValueMapping{{ValueMap: &words}}).Thresholds(colours("red", step(1, "green"))).
		ColorMode(common.BigValueColorModeBackground)
}

func graph(title, description, unit string, queries ...query) *timeseries.PanelBuilder {
	return timeseries.NewPanelBuilder().Title(title).Description(description).Span(half).Height(8).Unit(unit).Min(0).FillOpacity(10).
		Targets(targets(queries, (*prometheus.DataqueryBuilder).Range)).
		Legend(common.NewVizLegendOptionsBuilder().ShowLegend(true).DisplayMode(common.LegendDisplayModeList).
			Placement(common.LegendPlacementBottom))
}

// heatMap has a row for each shard.
func heatMap(title, description, unit, expr string) panel {
	return heatmap.NewPanelBuilder().Title(title).Description(description).Span(half).Height(12).MaxDataPoints(120).
		Targets(targets([]query{{"{{shard}}", expr}}, (*prometheus.DataqueryBuilder).Range)).Calculate(false).
		RowsFrame(heatmap.NewRowsHeatmapOptionsBuilder().Layout(common.HeatmapCellLayoutUnknown).Value(title)).
		YAxis(heatmap.NewYAxisConfigBuilder().AxisLabel("shard").AxisPlacement(common.AxisPlacementLeft)).
		CellValues(heatmap.NewCellValuesBuilder().Unit(unit)).
		Color(heatmap.NewHeatmapColorOptionsBuilder().Mode(heatmap.HeatmapColorModeScheme).Scheme("Oranges").Steps(64).Min(0)).
		Tooltip(heatmap.NewHeatmapTooltipBuilder().Mode(common.TooltipDisplayModeSingle)).ShowLegend()
}

type column struct{ title, unit, expr string }

// organizeOptions are those of Grafana's transformation "organize".
type organizeOptions struct {
	Exclude map[string]bool   `json:"excludeByName"`
	Rename  map[string]string `json:"renameByName"`
}

// grid joins columns that have the same labels, and sorts by the first.
func grid(title, description string, columns ...column) panel {
	builder := table.NewPanelBuilder().Title(title).Description(description).Span(full).Height(12).Filterable(true).NoValue("-").
		SortBy([]cog.Builder[common.TableSortByFieldState]{
			common.NewTableSortByFieldStateBuilder().DisplayName(columns[0].title).Desc(true),
		})
	queries := make([]query, len(columns))
	organize := organizeOptions{Exclude: map[string]bool{"Time": true}, Rename: map[string]string{}}
	for i, c := range columns {
		field := "Value #" + refID(i)
		queries[i] = query{expr: c.expr}
		organize.Rename[field] = c.title
		builder.OverrideByName(field, []dashboard.DynamicConfigValue{{Id: "unit", Value: c.unit}})
	}
	asTable := func(q *prometheus.DataqueryBuilder) *prometheus.DataqueryBuilder {
		return q.Instant().Format(prometheus.PromQueryFormatTable)
	}
	return builder.Targets(targets(queries, asTable)).
		WithTransformation(dashboard.DataTransformerConfig{Id: "merge", Options: struct{}{}}).
		WithTransformation(dashboard.DataTransformerConfig{Id: "organize", Options: organize})
}

// Units.
const (
	count     = units.Short
	seconds   = units.Seconds
	perSecond = units.OpsPerSecond
	share     = units.PercentUnit
	size      = units.BytesIEC
)
