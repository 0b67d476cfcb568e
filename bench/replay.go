package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"path/filepath"
	"strconv"
	"sync"

	"github.com/tidwall/gjson"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/shardkeeper/shardkeeper/test/testbed"
)

// replayWorkers is the size of the pool that audits the replayed cluster.
const replayWorkers = 4

// replayer stands in for an API server that holds many copies of a real one's objects, each copy in Namespaces of its own.
// It answers lists across all namespaces from memory and without compression, and passes on every other request.
type replayer struct {
	server http.Handler
	copies int
	// lists holds a func() (*replayedList, error) for each path and Accept header.
	lists sync.Map
}

type replayedList struct {
	Kind       string `json:"kind"`
	APIVersion string `json:"apiVersion"`
	Metadata   struct {
		ResourceVersion    string `json:"resourceVersion"`
		Continue           string `json:"continue,omitempty"`
		RemainingItemCount int    `json:"remainingItemCount,omitempty"`
	} `json:"metadata"`
	Items []json.RawMessage `json:"items,omitempty"`
}

// read lists everything that a request selects, from the real server.
func (p *replayer) read(request *http.Request) (*replayedList, error) {
	whole := request.Clone(context.WithoutCancel(request.Context()))
	whole.URL.RawQuery = ""
	whole.Header.Del("Accept-Encoding")
	answer, list := httptest.NewRecorder(), &replayedList{}
	if p.server.ServeHTTP(answer, whole); answer.Code != http.StatusOK {
		return nil, fmt.Errorf("the API server has answered %d", answer.Code)
	}
	return list, json.Unmarshal(answer.Body.Bytes(), list)
}

func (p *replayer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	limit, _ := strconv.Atoi(query.Get("limit"))
	if limit == 0 || query.Has("fieldSelector") || query.Has("labelSelector") {
		p.server.ServeHTTP(w, r)
		return
	}
	read, _ := p.lists.LoadOrStore(r.URL.Path+r.Header.Get("Accept"), sync.OnceValues(func() (*replayedList, error) { return p.read(r) }))
	list, err := read.(func() (*replayedList, error))()
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
		return
	}
	areNamespaces, total := path.Base(r.URL.Path) == "namespaces", len(list.Items)
	if areNamespaces || (total > 0 && gjson.GetBytes(list.Items[0], "metadata.namespace").Exists()) {
		total *= p.copies
	}
	start, _ := strconv.Atoi(query.Get("continue"))
	end, page := min(start+limit, total), *list
	if page.Items = nil; end < total {
		page.Metadata.Continue, page.Metadata.RemainingItemCount = strconv.Itoa(end), total-end
	}
	// Encoding the items again would cost more than the pool's reading them.
	text, _ := json.Marshal(page)
	text = append(text[:len(text)-1], `,"items":[`...)
	for i := start; i < end; i++ {
		if i > start {
			text = append(text, ',')
		}
		text = append(text, renamed(list.Items[i%len(list.Items)], i/len(list.Items), areNamespaces)...)
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(append(text, "]}"...))
}

// renamed returns a copy of an object with another namespace. Its hosts change too, or every Ingress would clash with its copies.
func renamed(item []byte, number int, isNamespace bool) []byte {
	prefix := func(field string, times int) {
		item = bytes.Replace(item, []byte(`"`+field+`":"`), fmt.Appendf(nil, `"%s":"c%d-`, field, number), times)
	}
	switch {
	case number == 0:
	case isNamespace:
		prefix("name", 1)
	default:
		prefix("namespace", 1)
		prefix("host", -1)
	}
	return item
}

func auditReplayed(ctx context.Context, r *scenarioRun) error {
	env, err := r.startEnvironment(ctx, r.large)
	if err != nil {
		return err
	}
	server, err := env.kube.ReverseProxy(testbed.Auditor)
	if err != nil {
		return err
	}
	standIn := httptest.NewServer(&replayer{server: server, copies: (r.replayed + len(env.objects) - 1) / len(env.objects)})
	defer standIn.Close()
	defer standIn.CloseClientConnections()
	kubeconfig := filepath.Join(r.sandbox.Dir, "stand-in.kubeconfig")
	if err := testbed.WriteKubeconfig(kubeconfig, &clientcmdapi.Cluster{Server: standIn.URL}, ""); err != nil {
		return err
	}
	// This also fills the stand-in, so the pool does not wait for that.
	want, _, err := r.audit(ctx, r.policies, "--kubeconfig", kubeconfig)
	if err != nil {
		return err
	}
	p, err := env.start(ctx, poolSpec{workerCount: replayWorkers, kubeconfig: kubeconfig})
	if err != nil {
		return err
	}
	defer p.stop()
	used, costErr := p.cost()
	stored, storedErr := p.redis.UsedMemory(ctx)
	status, statusErr := p.leader.url.Status()
	objects := 0
	for _, kind := range status.Kinds {
		objects += kind.Objects
	}
	r.recordCPU(p.poolSpec, used)
	r.record("time until complete", seconds(p.took))
	r.record("peak RSS of the largest worker", mebibytes(used.busiest.PeakBytes))
	r.record("peak RSS of the coordinator", mebibytes(used.leaderPeak))
	r.record("memory in use in Redis", mebibytes(stored))
	r.record("objects of the kinds that are read", count(objects))
	r.record("findings", count(want.total()))
	return errors.Join(costErr, storedErr, statusErr, p.agreesWith(want))
}
