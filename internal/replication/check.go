package replication

import (
	"context"
	"log/slog"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// CheckConfigMaps names the policies and data that a pool would find broken. configMaps holds those of each source, by its ID.
func CheckConfigMaps(ctx context.Context, sources []pool.Source, configMaps map[string][]object.Raw) ([]finding.Problem, error) {
	a := stateBuilder{sources: map[string]*source{}, resolved: true, policies: newModuleStore(slog.New(slog.DiscardHandler))}
	for _, planned := range sources {
		loaded := &source{Source: planned, synced: true, configMaps: map[object.Key]*ConfigMap{}}
		if err := loaded.applyConfigMaps(configMaps[planned.ID()], func(string) string { return "" }); err != nil {
			return nil, err
		}
		a.sources[planned.ID()] = loaded
	}
	var state State
	a.readConfigMaps(ctx, &state, true)
	return finding.SortProblems(state.Problems), ctx.Err()
}
