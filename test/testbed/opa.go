package testbed

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
)

// OPA is one opa run --server.
type OPA struct {
	*Process
	Port string

	sandbox *Sandbox
	args    []string
}

// StartOPA starts a server with a configuration, which may be empty, and further arguments.
func (s *Sandbox) StartOPA(ctx context.Context, config string, args ...string) (*OPA, error) {
	port, err := s.Port()
	if err != nil {
		return nil, err
	}
	o := &OPA{Port: port, sandbox: s}
	o.args = []string{"run", "--server", "--addr", "http://" + Loopback(port), "--skip-version-check", "--log-level", "error"}
	o.args = append(o.args, args...)
	if config != "" {
		path, err := s.Write("opa-"+port+".yaml", []byte(config))
		if err != nil {
			return nil, err
		}
		o.args = append(o.args, "--config-file", path)
	}
	return o, o.Restart(ctx)
}

// Restart kills the server if it runs, and starts an empty one on the same port.
func (o *OPA) Restart(ctx context.Context) (err error) {
	if o.Process != nil {
		o.Kill()
	}
	o.Process, err = o.sandbox.startServer(ctx, "opa", nil, portAccepts(o.Port), o.args...)
	return err
}

// URL is the root of the API.
func (o *OPA) URL() string { return "http://" + Loopback(o.Port) + "/v1" }

// Do sends a request to a path below URL, and decodes the answer's result if there is one.
func (o *OPA) Do(method, path, body string, result any) error {
	request, err := http.NewRequest(method, o.URL()+path, strings.NewReader(body))
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("%s %s answered %d: %s", method, path, response.StatusCode, answer)
	}
	if err != nil || result == nil {
		return err
	}
	return json.Unmarshal(answer, &struct{ Result any }{result})
}

// Query evaluates a Rego expression into value. It leaves value unchanged if the expression is undefined.
func (o *OPA) Query(expression string, value any) error {
	var rows []struct{ X json.RawMessage }
	body, _ := json.Marshal(map[string]string{"query": "x := " + expression})
	if err := o.Do(http.MethodPost, "/query", string(body), &rows); err != nil || len(rows) == 0 {
		return err
	}
	return json.Unmarshal(rows[0].X, value)
}

// Proxy starts an HTTP server whose handler may pass requests on to the OPA. The caller closes it.
func (o *OPA) Proxy(handle func(w http.ResponseWriter, r *http.Request, opa http.Handler)) *httptest.Server {
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: Loopback(o.Port)})
	proxy.ErrorLog = log.New(io.Discard, "", 0)
	return httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { handle(w, r, proxy) }))
}
