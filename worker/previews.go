package worker

import (
	"context"
	"errors"
	"log/slog"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/shardkeeper/shardkeeper/internal/audit/preview"
	"github.com/shardkeeper/shardkeeper/internal/kube"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/fieldmask"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

// previewSet runs this worker's part of each open preview. Previews share nothing with slices, so they cannot write findings.
type previewSet struct {
	membership *ledger.Session
	runner     preview.Runner
	log        *slog.Logger
	// running holds the function that stops each preview, by ID.
	running map[string]context.CancelFunc
}

// sync starts the previews that are new in group, and stops those that have ended.
func (p *previewSet) sync(ctx context.Context, group *errgroup.Group, open []string) {
	for id, stop := range p.running {
		if !slices.Contains(open, id) {
			stop()
			delete(p.running, id)
		}
	}
	for _, id := range open {
		if p.running[id] != nil {
			continue
		}
		ctx, stop := context.WithCancel(ctx)
		p.running[id] = stop
		group.Go(func() error {
			for p.run(ctx, id) != nil && loop.Sleep(ctx, pool.HeartbeatInterval) {
				p.log.Debug("trying a preview again", "preview", id)
			}
			return nil
		})
	}
}

// run stores this worker's result, and waits for the preview to end. If the preview is still open after its time limit,
// its coordinator has died, and run ends it. Only a failure of Redis is an error: any other is a gap in the result.
func (p *previewSet) run(ctx context.Context, id string) error {
	request, timeLeft, err := p.membership.PreviewRequest(ctx, id)
	if err != nil && !errors.Is(err, ledger.ErrPreviewEnded) {
		return err
	}
	limited, cancel := context.WithTimeout(ctx, timeLeft)
	defer cancel()
	if err == nil {
		result, err := p.runner.Run(limited, request)
		if err == nil && result != nil && limited.Err() == nil {
			err = p.membership.SetPreviewResult(ctx, id, result)
		}
		if err != nil {
			return err
		}
	}
	<-limited.Done()
	if err := ctx.Err(); err != nil {
		return err
	}
	return p.runner.Ledger.EndPreview(ctx, id)
}

func previewLister(client *kube.Client) preview.Lister {
	return func(ctx context.Context, resource object.Resource, mask *fieldmask.Mask, fn func([]object.Raw) error) error {
		target := kube.Select(resource, object.Selection{})
		target.Mask = mask
		return client.List(ctx, target, fn)
	}
}
