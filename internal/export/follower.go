package export

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/shardkeeper/shardkeeper/internal/kube"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

// Errors of Follower.Disk.
var (
	ErrPending   = errors.New("the Connection is being read")
	ErrNotServed = errors.New("the cluster does not serve Connections; install Gatekeeper's CRD, or set --manage-crds")
)

// Follower watches the Connection. It runs in every coordinator, and not only in the leader, because it also creates the
// folder: a consumer beside a coordinator that has never led may fail without that.
type Follower struct {
	Settings
	Namespace string
	Cluster   *kube.Client

	latest atomic.Pointer[resolved]
}

type resolved struct {
	disk Disk
	err  error
}

// Run blocks until ctx ends.
func (f *Follower) Run(ctx context.Context) {
	changed := loop.NewNotifier()
	informer := f.Cluster.NewInformer(ctx, kube.Target{Resource: Connections(), Namespace: f.Namespace}, changed)
	defer informer.Close()
	for changed.WaitForever(ctx) {
		var next resolved
		switch snapshot := informer.Snapshot(); {
		case apierrors.IsNotFound(snapshot.Err):
			next.err = ErrNotServed
		case snapshot.Objects != nil:
			// While the watch fails, the last known Connection stays in use.
			next.disk, next.err = f.Resolve(f.Namespace, snapshot.Objects[object.Key{Namespace: f.Namespace, Name: f.Connection}])
		case snapshot.Err != nil:
			next.err = fmt.Errorf("the Connection cannot be read: %w", snapshot.Err)
		default:
			continue
		}
		if next.err == nil {
			// The leader meets the same error when it begins a pass, and reports it.
			if folder, err := next.disk.open(); err == nil {
				_ = folder.Close()
			}
		}
		f.latest.Store(&next)
	}
}

// Disk returns where passes go now, or why they go nowhere.
func (f *Follower) Disk() (Disk, error) {
	if latest := f.latest.Load(); latest != nil {
		return latest.disk, latest.err
	}
	return Disk{}, ErrPending
}
