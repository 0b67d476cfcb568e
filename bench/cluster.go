package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"sync"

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

// etcdSnapshot returns etcd's data with the objects in it. Up to one object in a hundred may be invalid.
func (b *bench) etcdSnapshot(ctx context.Context, objects []json.RawMessage) (string, error) {
	b.progress.Printf("loading %d objects, unless they are cached", len(objects))
	return testbed.CachedSnapshot(ctx, b.cache, objects, func(invalid testbed.InvalidError) bool {
		b.progress.Print(invalid)
		return len(invalid) <= len(objects)/100
	})
}
