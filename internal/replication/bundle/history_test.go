package bundle

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/replication/replicationtest"
)

func liveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestEveryKindOfEditLeavesABoundedHistory(t *testing.T) {
	const maxBytes = 2 << 20
	for name, edit := range map[string]func(r *replica, n int){
		"a large object": func(r *replica, _ int) {
			noise := make([]byte, 150<<10)
			_, _ = rand.Read(noise)
			r.Change(replicationtest.Pods, object.NewRaw(pod(0).Key, fmt.Appendf(nil, "%q", base64.StdEncoding.EncodeToString(noise))))
		},
		"one of many objects": func(r *replica, n int) {
			changes := []object.Raw{pod(n)}
			for i := 0; n == 0 && i < 5000; i++ {
				changes = append(changes, replicationtest.Object("ns", fmt.Sprint(i), 0))
			}
			r.Change(replicationtest.Pods, changes...)
		},
		"a policy": func(r *replica, n int) {
			text := fmt.Sprintf("package a\nx := [%s%d]", strings.Repeat(`"value", `, 1000), n)
			r.Change(replicationtest.Policies, replicationtest.ConfigMap("ns", "cm", "k", text))
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newReplica(t)
			cache := r.bundles[bundleName].newCache(variant{}, maxBytes)
			edit(r, 0)
			_, last := cache.current()
			before := liveHeap()
			for n := 1; n <= 60; n++ {
				edit(r, n)
				_, next := cache.current()
				require.Same(t, last, cache.find(last.etag))
				cache.delta(last, next)
				last = next
			}
			require.Less(t, liveHeap()-before, 3*maxBytes, "the history, the deltas and some slack")
			runtime.KeepAlive(cache)
		})
	}
}

func TestAPartialBundleThatNobodyAsksForIsFreed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newReplica(t)
		r.Change(replicationtest.Data, replicationtest.ConfigMap("ns", "cm", "k.json", "{"))
		o := newOPA(t, "")
		o.poll(r)
		require.Equal(t, 1, r.bundles[bundleName].partial.Len())
		r.Change(replicationtest.Data, replicationtest.ConfigMap("ns", "cm"))
		time.Sleep(partialCacheTTL)
		o.poll(r)
		require.Zero(t, r.bundles[bundleName].partial.Len())
	})
}
