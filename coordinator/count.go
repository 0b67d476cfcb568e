package coordinator

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/shardkeeper/shardkeeper/internal/kube"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

const (
	// countTimeout is how long planning waits for counts. An answer in time spares a reader from listing a heavy kind twice.
	countTimeout     = 2 * time.Second
	concurrentCounts = 8
)

// countObjects returns the size of each stream, by ID. One that gives no answer counts as empty until its reader reports.
func countObjects(ctx context.Context, client *kube.Client, streams []*pool.Stream) map[string]int {
	ctx, cancel := context.WithTimeout(ctx, countTimeout)
	defer cancel()
	var group errgroup.Group
	group.SetLimit(concurrentCounts)
	counts := make([]int, len(streams))
	for i, stream := range streams {
		group.Go(func() (err error) {
			counts[i], err = client.Count(ctx, kube.Select(stream.Resource, stream.Selection))
			return err
		})
	}
	_ = group.Wait()
	byStream := make(map[string]int, len(streams))
	for i, stream := range streams {
		byStream[stream.ID()] = counts[i]
	}
	return byStream
}
