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

	"github.com/shardkeeper/shardkeeper/test/testbed"
)

// opaQuery reads all versions in one transaction.
const opaQuery = `{
	"whole": count([1 | data.shardkeeper._push.ready]) + count([1 | data.shardkeeper._bundles[_]]) > 0,
	"numbers": object.union_n([
		{sprintf("%s %s/%s", [resource, space, name]): to_number(o.metadata.labels.version) | o := data.kubernetes[resource][space][name]},
		{sprintf("namespaces %s", [name]): to_number(o.metadata.labels.version) | o := data.kubernetes.namespaces[name]},
		{"policy": number | number := data.chaos.version},
		{"data": number | number := data.opa.data.version},
	]),
}`

// The OPAs, in the stage's order.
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

	// mu is held to restart it, and to read it.
	mu       sync.Mutex
	wasReady bool
	// decisions counts those that were checked.
	decisions int
}

type opaContent struct {
	Whole   bool
	Numbers map[string]int
}

func (o *opa) content() (content opaContent, err error) {
	err = o.Query(opaQuery, &content)
	return content, err
}

// check lets an OPA be empty only from its start until it has first been whole.
func (o *opa) check() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.checker.check(func() *observation {
		content, err := o.content()
		if o.wasReady = o.wasReady || content.Whole; err != nil || !o.wasReady {
			return nil
		}
		// A pushed policy cannot be fenced, and may go back until it is repaired.
		return &observation{numbers: content.Numbers, exempt: func(key string) bool { return key == policyKey && o.name != snapshotOPA }}
	})
}

func (o *opa) latest() opaContent {
	numbers := o.checker.history.latest()
	if o.name == deltaOPA {
		delete(numbers, policyKey)
	}
	return opaContent{Whole: true, Numbers: numbers}
}

// restart forgets what the OPA had: the last whole state of any replica beats none.
func (o *opa) restart(ctx context.Context) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.wasReady = false
	o.checker.reset()
	return o.Restart(ctx)
}

// opaProxy stands between the leader and the pushed OPA.
type opaProxy struct {
	*httptest.Server
	failing atomic.Bool
	// withheld takes the next write, as a function that delivers it. Its sender gets no answer.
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
		if r.Body = io.NopCloser(bytes.NewReader(body)); r.Method != http.MethodGet {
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

func bundleConfig(server net.Addr, bundle string) string {
	return fmt.Sprintf(`
services: {pool: {url: "http://%s"}}
status: {service: pool}
bundles: {%s: {service: pool, polling: {long_polling_timeout_seconds: 5, min_delay_seconds: 1, max_delay_seconds: 1}}}
`, server, bundle)
}
