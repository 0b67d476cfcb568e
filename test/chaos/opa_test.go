package chaos

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"

	opabundle "github.com/open-policy-agent/opa/v1/bundle"

	"github.com/shardkeeper/shardkeeper/test/testbed"
)

// opaQuery reads all versions in one transaction.
const opaQuery = `{
	"ready": count([1 | data.shardkeeper._push.ready]) + count([1 | data.shardkeeper._bundles[_]]) > 0,
	"numbers": object.union_n([
		{sprintf("%s %s/%s", [resource, space, name]): to_number(o.metadata.labels.version) | o := data.kubernetes[resource][space][name]},
		{sprintf("namespaces %s", [name]): to_number(o.metadata.labels.version) | o := data.kubernetes.namespaces[name]},
		{"policy": number | number := data.chaos.version},
		{"data": number | number := data.opa.data.version},
	]),
}`

// The names of the OPAs, in the order of environment.opas.
const (
	pushedOPA   = "pushed OPA"
	deltaOPA    = "delta-fed OPA"
	snapshotOPA = "snapshot-fed OPA"
)

// opa is a server that the pool feeds.
type opa struct {
	*testbed.OPA
	name    string
	checker *checker

	// mu keeps a restart from overlapping a check.
	mu       sync.Mutex
	wasReady bool
	// decisions counts the decisions that were checked.
	decisions int
}

type opaContent struct {
	Ready   bool
	Numbers map[string]int
}

func (o *opa) content() (content opaContent, err error) {
	err = o.Query(opaQuery, &content)
	return content, err
}

// check compares the OPA's data with the history. It may lack data only from its start until it is first ready.
func (o *opa) check() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.checker.check(func() *observation {
		content, err := o.content()
		if o.wasReady = o.wasReady || content.Ready; err != nil || !o.wasReady {
			return nil
		}
		// OPA's policy API has no conditional write, so an old pushed policy may return until the pusher repairs it.
		return &observation{numbers: content.Numbers, exempt: func(key string) bool { return key == policyKey && o.name != snapshotOPA }}
	})
}

func (o *opa) latest() opaContent {
	numbers := o.checker.history.latest()
	if o.name == deltaOPA {
		delete(numbers, policyKey)
	}
	return opaContent{Ready: true, Numbers: numbers}
}

// restart also resets the checker: an empty OPA may be loaded by a coordinator that has an older state.
func (o *opa) restart(ctx context.Context) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.wasReady = false
	o.checker.reset()
	return o.Restart(ctx)
}

// opaProxy sits between the leader and the pushed OPA.
type opaProxy struct {
	*httptest.Server
	failing atomic.Bool
	// A receiver on withheld intercepts the next write, and gets a function that delivers it later. The sender's
	// connection is dropped.
	withheld chan func()
}

func startOPAProxy(o *testbed.OPA) *opaProxy {
	f := &opaProxy{withheld: make(chan func())}
	f.Server = o.Proxy(func(w http.ResponseWriter, r *http.Request, opa http.Handler) {
		if f.failing.Load() {
			http.Error(w, `{"code": "internal_error", "message": "injected"}`, http.StatusInternalServerError)
			return
		}
		body, err := io.ReadAll(r.Body)
		if err != nil {
			return
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		if r.Method != http.MethodGet && r.Method != http.MethodPost {
			late := r.Clone(context.Background())
			select {
			case f.withheld <- func() { opa.ServeHTTP(httptest.NewRecorder(), late) }:
				panic(http.ErrAbortHandler)
			default:
			}
		}
		opa.ServeHTTP(w, r)
	})
	return f
}

// startBalancer passes each connection to any of the ports that accepts it, as a Service does.
func startBalancer(ports []string) (net.Listener, error) {
	listener, err := net.Listen("tcp", testbed.Loopback("0"))
	if err != nil {
		return nil, err
	}
	pass := func(client net.Conn) {
		defer client.Close()
		for _, i := range rand.Perm(len(ports)) {
			if server, err := net.Dial("tcp", testbed.Loopback(ports[i])); err == nil {
				testbed.Splice(client, server)
				return
			}
		}
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go pass(client)
		}
	}()
	return listener, nil
}

// serveOtherBundle serves another team's bundle, which owns data.theirs.
func serveOtherBundle(w http.ResponseWriter, r *http.Request) {
	const etag = `"theirs"`
	w.Header().Set("ETag", etag)
	if r.Header.Get("If-None-Match") == etag {
		w.WriteHeader(http.StatusNotModified)
		return
	}
	_ = opabundle.NewWriter(w).Write(opabundle.Bundle{Manifest: opabundle.Manifest{Roots: &[]string{"theirs"}}, Data: map[string]any{}})
}

func bundleConfig(server net.Addr, bundle, otherServer string) string {
	return fmt.Sprintf(`
services: {pool: {url: "http://%s"}, other: {url: %q}}
status: {service: pool}
bundles:
  %s: {service: pool, polling: {long_polling_timeout_seconds: 5, min_delay_seconds: 1, max_delay_seconds: 1}}
  other: {service: other, polling: {min_delay_seconds: 1, max_delay_seconds: 1}}
`, server, otherServer, bundle)
}
