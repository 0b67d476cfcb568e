package kube

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

// fakeCluster serves ConfigMaps, which are only ever added, and an empty list of Namespaces. TestAgainstARealAPIServer
// checks what it assumes about watches.
type fakeCluster struct {
	mu sync.Mutex
	clusterState
}

type clusterState struct {
	// names holds the ConfigMaps. Each has the resourceVersion firstVersion plus its index.
	names []string
	// lists counts the lists of ConfigMaps.
	lists int

	down, forbidWatches bool
	// dropWatches is a path prefix. A proxy drops the events of the watches under it, unless it is empty.
	dropWatches string
	// holdOpen makes that proxy keep a watch open after the server has ended it.
	holdOpen bool
}

const firstVersion = 100

// edit calls change, unless it is nil, and returns the resulting state.
func (c *fakeCluster) edit(change func(*clusterState)) clusterState {
	c.mu.Lock()
	defer c.mu.Unlock()
	if change != nil {
		change(&c.clusterState)
	}
	return c.clusterState
}

func (c *fakeCluster) add(name string) {
	c.edit(func(s *clusterState) { s.names = append(s.names, name) })
}

func (c *fakeCluster) dialErr() error {
	if c.edit(nil).down {
		return syscall.ECONNREFUSED
	}
	return nil
}

// itemsAfter returns the objects at a path that are newer than a resourceVersion.
func (s clusterState) itemsAfter(version int, path string) (items []string) {
	for i, name := range s.names {
		if firstVersion+i > version && strings.HasSuffix(path, "/configmaps") {
			items = append(items, item(name, strconv.Itoa(firstVersion+i)))
		}
	}
	return items
}

func (c *fakeCluster) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	switch state := c.edit(nil); {
	case !r.URL.Query().Has("watch"):
		if strings.HasSuffix(r.URL.Path, "/configmaps") {
			c.edit(func(s *clusterState) { s.lists++ })
		}
		fmt.Fprint(w, list(fmt.Sprintf(`"resourceVersion":"%d"`, firstVersion+len(state.names)-1), state.itemsAfter(0, r.URL.Path)...))
	case state.forbidWatches:
		w.WriteHeader(http.StatusForbidden)
	default:
		c.serveWatch(w, r)
	}
}

func (c *fakeCluster) serveWatch(w http.ResponseWriter, r *http.Request) {
	version, _ := strconv.Atoi(r.URL.Query().Get("resourceVersion"))
	seconds, _ := strconv.Atoi(r.URL.Query().Get("timeoutSeconds"))
	var dropping, holdOpen bool
	for ended := false; !ended; seconds-- {
		state := c.edit(nil)
		var events string
		for _, added := range state.itemsAfter(version, r.URL.Path) {
			events += event("ADDED", added)
		}
		ended = seconds == 0 || state.down || version == 1
		if version == 1 {
			events = event("ERROR", expired(""))
		}
		version = max(version, firstVersion+len(state.names)-1)
		dropping = state.dropWatches != "" && strings.HasPrefix(r.URL.Path, state.dropWatches)
		holdOpen = state.holdOpen
		if !dropping {
			fmt.Fprint(w, events)
		}
		_ = http.NewResponseController(w).Flush()
		ended = ended || !loop.Sleep(r.Context(), time.Second)
	}
	if dropping && holdOpen {
		<-r.Context().Done()
	}
}

// withInformer runs a test on synctest's clock, once an Informer has synced with a cluster that holds the ConfigMaps a and b.
func withInformer(t *testing.T, test func(*testing.T, *fakeCluster, *Informer)) {
	withInformerOf(t, object.Kind{Version: "v1", Kind: "ConfigMap"}, test)
}

func withInformerOf(t *testing.T, kind object.Kind, test func(*testing.T, *fakeCluster, *Informer)) {
	synctest.Test(t, func(t *testing.T) {
		cluster := &fakeCluster{clusterState: clusterState{names: []string{"a", "b"}}}
		configMaps := object.Resource{Kind: kind, Plural: "configmaps", Watchable: true}
		client := connectTo(t, cluster.ServeHTTP, cluster.dialErr)
		informer := client.NewInformer(t.Context(), Target{Resource: configMaps, Namespace: "default"}, loop.NewNotifier())
		defer informer.Close()
		requireSynced(t, after(time.Second, informer), "a", "b")
		test(t, cluster, informer)
	})
}

func after(wait time.Duration, informer *Informer) Snapshot {
	time.Sleep(wait)
	synctest.Wait()
	return informer.Snapshot()
}

func namesIn(snapshot Snapshot) (names []string) {
	for key := range maps.Keys(snapshot.Objects) {
		names = append(names, key.Name)
	}
	slices.Sort(names)
	return names
}

func requireSynced(t *testing.T, snapshot Snapshot, names ...string) {
	t.Helper()
	require.Equal(t, Health{Synced: true}, snapshot.Health)
	require.Equal(t, names, namesIn(snapshot))
}

func TestInformerListsAQuietClusterOnce(t *testing.T) {
	withInformer(t, func(t *testing.T, cluster *fakeCluster, informer *Informer) {
		before := after(10*time.Minute, informer)
		cluster.add("new")
		requireSynced(t, after(2*time.Second, informer), "a", "b", "new")
		requireSynced(t, before, "a", "b")
		require.Equal(t, 1, cluster.edit(nil).lists)
	})
}

func TestInformerReportsAnOutageAndRecoversPromptly(t *testing.T) {
	withInformer(t, func(t *testing.T, cluster *fakeCluster, informer *Informer) {
		cluster.edit(func(s *clusterState) { s.down = true })
		for range 60 {
			during := after(5*time.Second, informer)
			require.ErrorContains(t, during.Err, "connection refused")
			require.Equal(t, []string{"a", "b"}, namesIn(during), "what cannot be read is not deleted")
		}
		cluster.add("c")
		cluster.edit(func(s *clusterState) { s.down = false })
		requireSynced(t, after(maxOutageBackoff, informer), "a", "b", "c")
	})
}

func TestInformerNoticesARestoreFromBackup(t *testing.T) {
	withInformer(t, func(t *testing.T, cluster *fakeCluster, informer *Informer) {
		cluster.edit(func(s *clusterState) { s.down = true })
		time.Sleep(5 * time.Second)
		cluster.edit(func(s *clusterState) { *s = clusterState{names: []string{"a"}} })
		requireSynced(t, after(10*time.Minute, informer), "a")
	})
}

func TestInformerPollsWhileItsWatchIsForbidden(t *testing.T) {
	withInformer(t, func(t *testing.T, cluster *fakeCluster, informer *Informer) {
		cluster.edit(func(s *clusterState) { s.forbidWatches = true })
		time.Sleep(time.Minute)
		cluster.add("c")
		polled := after(informerPollInterval+2*maxRefusalBackoff, informer)
		require.ErrorContains(t, polled.Err, "cannot watch configmaps: forbidden; add this rule")
		require.Equal(t, []string{"a", "b", "c"}, namesIn(polled))
	})
}

func TestACustomKindNamedEventIsPolledWhenItsWatchesAreDropped(t *testing.T) {
	kind := object.Kind{Group: "example.com", Version: "v1", Kind: "Event"}
	withInformerOf(t, kind, func(t *testing.T, cluster *fakeCluster, informer *Informer) {
		cluster.edit(func(s *clusterState) { s.dropWatches = "/apis/example.com" })
		cluster.add("c")
		require.Equal(t, []string{"a", "b", "c"}, namesIn(after(idleTimeout, informer)))
	})
}

func TestInformerNoticesAProxyThatDropsWatchEvents(t *testing.T) {
	for _, c := range []struct {
		name, path         string
		holdOpen, reported bool
	}{
		{name: "and holds watches open", path: "/api", holdOpen: true, reported: true},
		{name: "and lets watches end", path: "/api", reported: true},
		// This looks like an API that cannot answer the probe, so the kind is polled without an error.
		{name: "of one kind", path: "/api/v1/namespaces/default/configmaps"},
	} {
		t.Run(c.name, func(t *testing.T) {
			withInformer(t, func(t *testing.T, cluster *fakeCluster, informer *Informer) {
				cluster.edit(func(s *clusterState) { s.dropWatches, s.holdOpen = c.path, c.holdOpen })
				cluster.add("c")
				require.Equal(t, []string{"a", "b", "c"}, namesIn(after(idleTimeout, informer)))
				// Later watches open normally, which must not clear the error.
				for range 120 {
					err := after(time.Second, informer).Err
					if c.reported {
						require.ErrorContains(t, err, "nothing has arrived from the API server")
					} else {
						require.NoError(t, err)
					}
				}
				cluster.edit(func(s *clusterState) { s.dropWatches = "" })
				requireSynced(t, after(time.Minute, informer), "a", "b", "c")
			})
		})
	}
}
