package testbed

import (
	"context"
	"os"
	"syscall"
)

// SaveSnapshot ends the servers, and copies their data into a new folder: an image.
func (k *Kube) SaveSnapshot(snapshot string) error {
	k.Server.Kill()
	k.etcd.Signal(syscall.SIGTERM)
	k.etcd.Wait()
	// An image appears whole or not at all.
	temporary := snapshot + "." + k.Port
	defer os.RemoveAll(temporary)
	if err := os.CopyFS(temporary, os.DirFS(k.path("etcd"))); err != nil {
		return err
	}
	return os.Rename(temporary, snapshot)
}

// StartKubeFromSnapshot is StartKube on a copy of an image, which is far quicker than loading it.
func (s *Sandbox) StartKubeFromSnapshot(ctx context.Context, snapshot string) (*Kube, error) {
	return s.startKube(ctx, snapshot, nil)
}

// RestoreSnapshot ends the servers, and starts them again on the same ports with the data of an image.
func (k *Kube) RestoreSnapshot(ctx context.Context, snapshot string) error {
	k.Server.Kill()
	k.etcd.Kill()
	if err := os.RemoveAll(k.path("etcd")); err != nil {
		return err
	}
	if err := os.CopyFS(k.path("etcd"), os.DirFS(snapshot)); err != nil {
		return err
	}
	if err := k.startEtcd(ctx); err != nil {
		return err
	}
	return k.Restart(ctx)
}
