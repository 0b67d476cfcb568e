package worker

import (
	"context"
	"errors"
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/audit/preview"
	"github.com/shardkeeper/shardkeeper/internal/kube"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/fieldmask"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

// followPreviews starts on those that are new, and stops the work on those that have ended.
func (s *session) followPreviews(ctx context.Context, open []string) {
	for id, stop := range s.previews {
		if !slices.Contains(open, id) {
			stop()
			delete(s.previews, id)
		}
	}
	for _, id := range open {
		if s.previews[id] != nil {
			continue
		}
		ctx, stop := context.WithCancel(ctx)
		s.previews[id] = stop
		s.running.Go(func() {
			for !s.takePart(ctx, id) && loop.Sleep(ctx, pool.HeartbeatInterval) {
				s.config.Log.Debug("trying a preview again", "preview", id)
			}
		})
	}
}

// takePart answers a preview, and reports false if Redis has failed it.
func (s *session) takePart(ctx context.Context, id string) bool {
	question, left, err := s.membership.PreviewRequest(ctx, id)
	if err != nil && !errors.Is(err, ledger.ErrPreviewEnded) {
		return false
	}
	limited, cancel := context.WithTimeout(ctx, left)
	defer cancel()
	if err == nil {
		responder := preview.Runner{Worker: s.config.ID, Ledger: s.config.Ledger, Incarnation: s.incarnation, Compiler: s.config.Compiler, List: s.listForPreview}
		answer, err := responder.Run(limited, question)
		if err == nil && answer != nil && limited.Err() == nil {
			err = s.membership.SetPreviewResult(ctx, id, answer)
		}
		if err != nil {
			return false
		}
	}
	// A preview that outlasts its time has lost its asker.
	<-limited.Done()
	return ctx.Err() != nil || s.config.Ledger.EndPreview(ctx, id) == nil
}

func (s *session) listForPreview(ctx context.Context, resource object.Resource, namespace string, keep *fieldmask.Mask, page func([]object.Raw) error) error {
	target := kube.Select(resource, object.Selection{Namespace: namespace})
	target.Mask = keep
	return s.config.Cluster.List(ctx, target, page)
}
