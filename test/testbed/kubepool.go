package testbed

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// resetTimeout bounds a reset. A server that takes longer is replaced.
const resetTimeout = 20 * time.Second

// KubePool lends API servers to tests, one test at a time, and resets each server between tests.
// Starting a server costs more CPU than most tests do, and a reset costs almost none.
// The zero value is ready to use. Call Close when the tests have ended.
type KubePool struct {
	mu   sync.Mutex
	idle []*pooledKube
}

// pooledKube is a server, and what it held just after its start.
type pooledKube struct {
	*Kube
	initial       *etcdState
	groupVersions []string
}

// Borrow returns an API server that holds only what a new one holds, and has no logged requests.
// The test may restart or kill it. Cleanups that are registered after Borrow must stop all its clients.
func (p *KubePool) Borrow(t testing.TB) *Kube {
	t.Helper()
	SkipIfShort(t)
	k := p.takeIdle()
	if k == nil {
		var err error
		if k, err = startPooledKube(t.Context()); err != nil {
			t.Fatal(err)
		}
	}
	t.Cleanup(func() {
		// A reset does not reach the admission plugins. A deleted policy is enforced for up to a second more, and once
		// no policy takes ConfigMaps as parameters, the server stops their informer and never starts it again.
		if t.Failed() || k.Server.Exited() || k.usedAdmission.Load() {
			k.discard()
			return
		}
		if err := k.reset(context.WithoutCancel(t.Context())); err != nil {
			t.Logf("the API server is not reused: %v", err)
			k.discard()
			return
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		p.idle = append(p.idle, k)
	})
	return k.Kube
}

// Close stops the servers, and removes their files.
func (p *KubePool) Close() {
	for k := p.takeIdle(); k != nil; k = p.takeIdle() {
		k.discard()
	}
}

func (p *KubePool) takeIdle() *pooledKube {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle) == 0 {
		return nil
	}
	k := p.idle[0]
	p.idle = p.idle[1:]
	return k
}

func startPooledKube(ctx context.Context) (_ *pooledKube, err error) {
	dir, err := os.MkdirTemp("", "shardkeeper-kube")
	if err != nil {
		return nil, err
	}
	sandbox := NewForTests(dir)
	defer func() {
		if err != nil {
			sandbox.remove()
		}
	}()
	k := &pooledKube{}
	if k.Kube, err = sandbox.StartKube(ctx); err != nil {
		return nil, err
	}
	if k.initial, err = recordEtcd(ctx, k.etcdPort); err != nil {
		return nil, err
	}
	k.groupVersions, err = k.servedGroupVersions()
	return k, err
}

func (k *pooledKube) discard() { k.sandbox.remove() }

// reset writes to etcd directly. Deleting through the API would wait for finalizers and for
// the namespace controller, which does not run here.
func (k *pooledKube) reset(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, resetTimeout)
	defer cancel()
	// The server follows etcd asynchronously, and meanwhile may recreate the APIService of a deleted CRD.
	err := Until(ctx, func() error {
		changed, err := k.initial.restore(ctx)
		if err != nil || changed > 0 {
			return errors.Join(err, fmt.Errorf("%d keys had changed", changed))
		}
		served, err := k.servedGroupVersions()
		if err == nil && !slices.Equal(served, k.groupVersions) {
			err = fmt.Errorf("it still serves %v", served)
		}
		return err
	})
	k.mapper.Reset()
	return errors.Join(err, k.forgetRequests())
}

func (k *Kube) servedGroupVersions() ([]string, error) {
	groups, _, failed, err := k.discovery.GroupsAndMaybeResources()
	if err != nil {
		return nil, err
	}
	served := metav1.ExtractGroupVersions(groups)
	for groupVersion := range failed {
		served = append(served, groupVersion.String())
	}
	slices.Sort(served)
	return served, nil
}
