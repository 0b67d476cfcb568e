package policy

import (
	"context"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardkeeper/shardkeeper/internal/model/fieldmask"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy/engine"
	"github.com/shardkeeper/shardkeeper/internal/policy/expansion"
	"github.com/shardkeeper/shardkeeper/internal/policy/inventory"
	"github.com/shardkeeper/shardkeeper/internal/policy/limiter"
	"github.com/shardkeeper/shardkeeper/internal/policy/match"
)

// These names have moved. They stay until their callers have switched.
type (
	Inventory       = inventory.Inventory
	InventoryPath   = inventory.Path
	InventoryChange = inventory.Change
	Join            = inventory.Join
	KindPattern     = inventory.KindPattern
	Namespace       = engine.Namespace
	Needs           = engine.Needs
	Globs           = match.Globs
)

// AffectedPaths has moved to package inventory.
func AffectedPaths(kind object.Kind, key object.Key) []inventory.Path {
	return inventory.AffectedPaths(kind, key)
}

// ObjectMask has moved to package inventory.
func ObjectMask(root *fieldmask.Mask, r object.Resource) *fieldmask.Mask {
	return inventory.ObjectMask(root, r)
}

// NewNamespace has moved to package engine.
func NewNamespace(o *unstructured.Unstructured) *engine.Namespace { return engine.NewNamespace(o) }

// Supervise has moved to package limiter.
func Supervise(ctx context.Context, work func(context.Context)) { limiter.Supervise(ctx, work) }

// HasPodTemplate has moved to package expansion.
func HasPodTemplate(o *unstructured.Unstructured) bool { return expansion.HasPodTemplate(o) }

// IsBuiltinWorkload has moved to package expansion.
func IsBuiltinWorkload(kind object.Kind) bool { return expansion.IsBuiltinWorkload(kind) }
