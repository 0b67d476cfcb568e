package testbed

import (
	"context"
	"encoding/json"
	"net/http"
	"path/filepath"
)

// Alertmanager is one with no peers, whose only receiver drops everything.
type Alertmanager struct {
	*Process
	URL string

	sandbox *Sandbox
	port    string
}

// Alert is one that an Alertmanager has.
type Alert struct {
	Labels      map[string]string `json:"labels"`
	Annotations map[string]string `json:"annotations"`
}

// StartAlertmanager returns once it listens.
func (s *Sandbox) StartAlertmanager(ctx context.Context) (*Alertmanager, error) {
	port, err := s.Port()
	if err != nil {
		return nil, err
	}
	a := &Alertmanager{URL: "http://" + Loopback(port), sandbox: s, port: port}
	return a, a.Restart(ctx)
}

// Restart kills the server if it runs, and starts one without alerts on the same port.
func (a *Alertmanager) Restart(ctx context.Context) error {
	if a.Process != nil {
		a.Kill()
	}
	config, err := a.sandbox.Write("alertmanager-"+a.port+".yaml", []byte("{route: {receiver: nobody}, receivers: [{name: nobody}]}"))
	if err != nil {
		return err
	}
	args := []string{
		"--config.file", config, "--storage.path", filepath.Join(a.sandbox.Dir, "alertmanager-"+a.port),
		"--web.listen-address", Loopback(a.port), "--cluster.listen-address", "",
	}
	a.Process, err = a.sandbox.startServer(ctx, "alertmanager", nil, portAccepts(a.port), args...)
	return err
}

// Alerts returns those that fire.
func (a *Alertmanager) Alerts() (alerts []Alert, err error) {
	response, err := http.Get(a.URL + "/api/v2/alerts")
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	err = json.NewDecoder(response.Body).Decode(&alerts)
	return alerts, err
}
