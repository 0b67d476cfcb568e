package testbed

import (
	"context"
	"os"
	"syscall"
)

// Save ends the servers, and copies their data into a new folder: an image.
func (k *Kube) Save(image string) error {
	k.Server.Kill()
	k.etcd.Signal(syscall.SIGTERM)
	k.etcd.Wait()
	// An image appears whole or not at all.
	draft := image + "." + k.Port
	defer os.RemoveAll(draft)
	if err := os.CopyFS(draft, os.DirFS(k.path("etcd"))); err != nil {
		return err
	}
	return os.Rename(draft, image)
}

// StartKubeFrom is StartKube on a copy of an image, which is far quicker than loading it.
func (b *Bed) StartKubeFrom(ctx context.Context, image string) (*Kube, error) {
	return b.startKube(ctx, image, nil)
}

// Restore ends the servers, and starts them again on the same ports with the data of an image.
func (k *Kube) Restore(ctx context.Context, image string) error {
	k.Server.Kill()
	k.etcd.Kill()
	if err := os.RemoveAll(k.path("etcd")); err != nil {
		return err
	}
	if err := os.CopyFS(k.path("etcd"), os.DirFS(image)); err != nil {
		return err
	}
	if err := k.startEtcd(ctx); err != nil {
		return err
	}
	return k.Restart(ctx)
}
