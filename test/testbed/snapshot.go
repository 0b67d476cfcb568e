package testbed

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// SaveSnapshot stops etcd and the API server, and copies etcd's data into a new folder.
func (k *Kube) SaveSnapshot(snapshot string) error {
	k.Server.Kill()
	k.etcd.Signal(syscall.SIGTERM)
	k.etcd.Wait()
	// The rename keeps an interrupted copy from being taken for a snapshot.
	temporary := snapshot + "." + k.Port
	defer os.RemoveAll(temporary)
	if err := os.CopyFS(temporary, os.DirFS(k.path("etcd"))); err != nil {
		return err
	}
	return os.Rename(temporary, snapshot)
}

// StartKubeFromSnapshot is StartKube on a copy of a snapshot, which is far quicker than loading its objects.
func (s *Sandbox) StartKubeFromSnapshot(ctx context.Context, snapshot string) (*Kube, error) {
	return s.startKube(ctx, snapshot, nil)
}

// RestoreSnapshot restarts etcd and the API server on the same ports, with the data of a snapshot.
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

// CachedSnapshot returns the path of a snapshot that holds the objects. Unless the cache folder has it already, it
// loads them into a temporary API server. accept decides whether objects that the server rejects may be left out.
func CachedSnapshot(ctx context.Context, cache string, objects []json.RawMessage, accept func(InvalidError) bool) (string, error) {
	name, err := snapshotName(objects)
	if err != nil {
		return "", err
	}
	snapshot := filepath.Join(cache, name)
	unlock, err := lockFile(snapshot + ".lock")
	if err != nil {
		return "", err
	}
	defer unlock()
	if _, err := os.Stat(snapshot); !errors.Is(err, fs.ErrNotExist) {
		return snapshot, err
	}
	dir, err := os.MkdirTemp("", "shardkeeper-load")
	if err != nil {
		return "", err
	}
	sandbox := &Sandbox{Dir: dir, ServerEnv: LargeClusterEnv()}
	defer sandbox.remove()
	// This server only takes writes, which are cheaper without these features.
	kube, err := sandbox.StartKube(ctx, "--watch-cache=false", "--enable-priority-and-fairness=false")
	if err != nil {
		return "", err
	}
	if err := kube.Load(ctx, objects); err != nil {
		if invalid, found := errors.AsType[InvalidError](err); !found || !accept(invalid) {
			return "", err
		}
	}
	return snapshot, kube.SaveSnapshot(snapshot)
}

// LargeClusterEnv is a ServerEnv with which etcd and the API server use more memory and less CPU.
func LargeClusterEnv() []string { return []string{"GOGC=400", "GOMEMLIMIT=5GiB"} }

// snapshotName also depends on the servers' binaries, since another version may default or store objects differently.
func snapshotName(objects []json.RawMessage) (string, error) {
	digest := sha256.New()
	for _, server := range []string{"etcd", "kube-apiserver"} {
		info, err := os.Stat(Tool(server))
		if err != nil {
			return "", fmt.Errorf("run make servers: %w", err)
		}
		fmt.Fprintln(digest, info.Size(), info.ModTime().Unix())
	}
	for _, o := range objects {
		digest.Write(o)
	}
	return fmt.Sprintf("etcd-%.8x", digest.Sum(nil)), nil
}
