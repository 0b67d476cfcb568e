package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/tidwall/gjson"

	"github.com/shardkeeper/shardkeeper/test/testbed"
)

// cluster is a set of objects, which are read or generated when they are first needed.
type cluster struct {
	objects func() ([]json.RawMessage, error)
	// expected holds the findings under the run's policies, once they are known.
	expected findingCounts
}

func newCluster(objects func() ([]json.RawMessage, error)) *cluster {
	return &cluster{objects: sync.OnceValues(objects)}
}

func chooseCluster(path string, apps int, seed uint64) *cluster {
	return newCluster(func() ([]json.RawMessage, error) {
		if path != "" {
			return readLines(path)
		}
		return encode(generate(apps, max(apps/5, 2), seed))
	})
}

func readLines(path string) ([]json.RawMessage, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var objects []json.RawMessage
	number := 0
	for line := range bytes.Lines(text) {
		number++
		if line = bytes.TrimSpace(line); len(line) == 0 {
			continue
		}
		if kind := testbed.KindOf(line); !gjson.ValidBytes(line) || kind.Kind == "" || kind.Version == "" {
			return nil, fmt.Errorf("%s:%d: each line must be one Kubernetes object in JSON", path, number)
		}
		objects = append(objects, line)
	}
	if len(objects) == 0 {
		return nil, fmt.Errorf("%s holds no object", path)
	}
	return objects, nil
}

func joinLines(objects []json.RawMessage) []byte {
	var text []byte
	for _, o := range objects {
		text = append(append(text, o...), '\n')
	}
	return text
}

// serverEnvironment trades the memory of etcd and the API server for CPU, which they
// share with what is measured.
func serverEnvironment() []string { return []string{"GOGC=400", "GOMEMLIMIT=5GiB"} }

// etcdSnapshot returns etcd's data with the objects in it, and loads them unless the cache has that.
func (b *bench) etcdSnapshot(ctx context.Context, objects []json.RawMessage) (string, error) {
	snapshot := filepath.Join(b.cache, fmt.Sprintf("etcd-%.8x", sha256.Sum256(joinLines(objects))))
	if _, err := os.Stat(snapshot); !errors.Is(err, fs.ErrNotExist) {
		return snapshot, err
	}
	dir, err := os.MkdirTemp(b.dir, "load")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(dir)
	sandbox := testbed.New(dir)
	defer sandbox.Close()

	b.progress.Printf("loading %d objects", len(objects))
	began := time.Now()
	sandbox.Env = serverEnvironment()
	// Nothing is measured on this server, so it goes without all that a write does not need.
	kube, err := sandbox.StartKube(ctx, "--watch-cache=false", "--enable-priority-and-fairness=false")
	if err != nil {
		return "", err
	}
	err = kube.Load(ctx, objects)
	if invalid, found := errors.AsType[testbed.InvalidError](err); found && len(invalid) <= len(objects)/100 {
		b.progress.Printf("going on, though %v", invalid)
	} else if err != nil {
		return "", err
	}
	b.progress.Printf("loaded in %s", time.Since(began).Round(time.Second))
	return snapshot, kube.SaveSnapshot(snapshot)
}
