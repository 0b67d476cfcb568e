package writer_test

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/kube"
	"github.com/shardkeeper/shardkeeper/internal/kube/writer"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// throttled returns the error of a write that is answered as the API server's flow control does.
func throttled(t *testing.T) error {
	requests := 0
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		requests++
		w.Header().Set("Retry-After", "7")
		http.Error(w, "Too many requests, please try again later.", http.StatusTooManyRequests)
	}))
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	config := "clusters: [{name: c, cluster: {server: '" + server.URL + "'}}]\n" +
		"contexts: [{name: c, context: {cluster: c}}]\ncurrent-context: c"
	require.NoError(t, os.WriteFile(kubeconfig, []byte(config), 0o600))
	client, err := kube.Connect(kube.Config{Kubeconfig: kubeconfig})
	require.NoError(t, err)
	_, err = client.Write(t.Context(), writer.Request{Verb: writer.Create, Target: writer.Target{Resource: widgets()}, Body: []byte("{}")})
	server.Close()
	require.Equal(t, 1, requests, "the client must leave retries to the writer")
	return err
}

func TestAllTypesShareTheBudgetAndObey429(t *testing.T) {
	refusal := throttled(t)
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		var sentAt []time.Duration
		start := time.Now()
		client, err := writer.NewClient(func(context.Context, writer.Request) ([]byte, error) {
			mu.Lock()
			defer mu.Unlock()
			sentAt = append(sentAt, time.Since(start))
			if len(sentAt) == 15 {
				return nil, refusal
			}
			return []byte(`{"metadata": {"resourceVersion": "1"}}`), nil
		}, writer.Settings{QPS: 2, Burst: 5}, slog.New(slog.DiscardHandler), prometheus.NewRegistry())
		require.NoError(t, err)
		w := client.ForTerm(func(context.Context) error { return nil })

		var writing sync.WaitGroup
		for _, kind := range []writer.Type{writer.Constraints, writer.Reports, writer.ConfigMaps} {
			writing.Go(func() {
				for i := range 10 {
					target := writer.Target{Type: kind, Key: object.Key{Name: strconv.Itoa(i)}}
					values := map[writer.Field]writer.Value{colour: writer.ValueOf("red")}
					w.Ensure(t.Context(), writer.Desired{Target: target, Create: true, Values: values}, writer.Observed{})
				}
			})
		}
		writing.Wait()
		require.Len(t, sentAt, 30)
		require.Equal(t, 5*time.Second, sentAt[14], "five at once, then two each second")
		require.Equal(t, 12*time.Second, sentAt[15], "nothing is sent until Retry-After has passed")
	})
}
