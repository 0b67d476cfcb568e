package kube

import (
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

func TestListContinuesPastAnExpiredSnapshotAndAddsTheKind(t *testing.T) {
	client := scripted(t, t.Fail,
		exchange{"limit=100", http.StatusOK, list(`"continue":"next"`, item("a", "1"))},
		exchange{"continue=next", http.StatusGone, expired(`"continue":"inconsistent"`)},
		exchange{"continue=inconsistent", http.StatusOK, list("", item("b", "2"))})
	var got []string
	require.NoError(t, client.List(t.Context(), Target{Resource: object.Namespaces()}, func(page []object.Raw) error {
		decoded, err := page[0].Decode()
		require.NoError(t, err)
		got = append(got, decoded.GetAPIVersion()+" "+decoded.GetKind()+" "+decoded.GetName())
		return nil
	}))
	require.Equal(t, []string{"v1 Namespace a", "v1 Namespace b"}, got)
}

func TestListFailsWhenThePeerStopsSending(t *testing.T) {
	for name, sent := range map[string]string{"before the response": "", "within the response": `{"items":[`} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				client := connectTo(t, func(w http.ResponseWriter, r *http.Request) {
					if sent != "" {
						fmt.Fprint(w, sent)
						_ = http.NewResponseController(w).Flush()
					}
					<-r.Context().Done()
				}, nil)
				listNamespaces := func() error {
					return client.List(t.Context(), Target{Resource: object.Namespaces()}, func([]object.Raw) error { return nil })
				}
				require.ErrorContains(t, listNamespaces(), "cannot list namespaces: nothing has arrived from the API server for 1m10s")
				require.ErrorContains(t, listNamespaces(), "for 10s", "the next kind must not wait as long")
			})
		})
	}
}
