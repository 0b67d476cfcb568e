package kube

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

// The test calls listAndWatch itself, one watch at a time.
func TestQuietEventsAreNotListedAgain(t *testing.T) {
	for _, watchList := range []bool{true, false} {
		t.Run(fmt.Sprint("WatchList=", watchList), func(t *testing.T) {
			t.Parallel()
			server, err := testbed.For(t).StartKube(t.Context(), fmt.Sprint("--feature-gates=WatchList=", watchList))
			require.NoError(t, err)
			create := func(kind, name string) {
				o := &unstructured.Unstructured{}
				require.NoError(t, o.UnmarshalJSON(fmt.Appendf(nil, `{"apiVersion": "v1", "kind": %q,
					"metadata": {"namespace": "default", "name": %q}}`, kind, name)))
				if kind == "Event" {
					o.Object["involvedObject"] = map[string]any{"namespace": "default"}
				}
				require.NoError(t, server.Apply(t.Context(), o))
			}
			client, err := Connect(Config{Kubeconfig: server.Kubeconfig(testbed.Auditor), QPS: 100, Burst: 100})
			require.NoError(t, err)
			events := object.Resource{Kind: object.Kind{Version: "v1", Kind: "Event"}, Plural: "events", Namespaced: true, Watchable: true}
			var got recorder
			reflector := &Reflector{
				Client: client, Target: Target{Resource: events, FieldSelector: "metadata.namespace=default"}, Handler: &got,
				PollInterval: time.Hour, watchTimeout: time.Second,
			}
			require.NoError(t, reflector.listAndWatch(t.Context()))

			// etcd could now be compacted up to this write.
			create("ConfigMap", "other")
			written, err := client.currentVersion(t.Context(), Target{Resource: events})
			require.NoError(t, err)
			testbed.Eventually(t, func() error {
				require.NoError(t, reflector.listAndWatch(t.Context()))
				if order, _ := resourceversion.CompareResourceVersion(reflector.resourceVersion, written); order < 0 {
					return fmt.Errorf("the watch is still at %s, before %s", reflector.resourceVersion, written)
				}
				return nil
			})

			// This falls between two watches, and before the next bookmark.
			create("Event", "new")
			testbed.Eventually(t, func() error {
				require.NoError(t, reflector.listAndWatch(t.Context()))
				if !slices.Contains(got, "+new") {
					return fmt.Errorf("got %v", got)
				}
				return nil
			})
			require.Equal(t, recorder{"[", "]", "+new"}, got)
			lists, err := server.Requests("list", "events")
			require.NoError(t, err)
			require.Equal(t, watchList, len(lists) == 2, "the Reflector's and the test's, and lookups of one name on an older server")
		})
	}
}
