package kube

import (
	"context"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// Sink is the old form of Handler.
type Sink interface {
	BeginList(ctx context.Context) error
	Objects(ctx context.Context, objects []object.Raw) error
	EndList()
	Health(Health)
}

type sinkHandler struct {
	Sink
	added func(context.Context, object.Raw) error
}

func (s sinkHandler) Page(ctx context.Context, objects []object.Raw) error {
	return s.Objects(ctx, objects)
}

func (s sinkHandler) Event(ctx context.Context, eventType watch.EventType, raw object.Raw) error {
	if eventType == watch.Added && s.added != nil {
		return s.added(ctx, raw)
	}
	return s.Objects(ctx, []object.Raw{raw})
}
