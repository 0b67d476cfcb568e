package notify

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/api/auth"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

const (
	// alertLifetime is how long an alert fires after it was last sent. It is long, so that an outage of the pool does not
	// read as every finding being resolved.
	alertLifetime = 24 * time.Hour
	// summaryLifetime is how long the alert for a summary fires.
	summaryLifetime  = time.Hour
	alertsPerRequest = 500
)

// alertmanager takes alerts, which are states and not events. It forgets them when it restarts, so the target keeps them,
// and sends them all again from time to time. Only summaries go through the queue.
type alertmanager struct {
	endpoint
	TokenFile string `json:"tokenFile"`
}

// alert is one of Alertmanager's API, with what it is about. Its JSON is stored in the ledger.
type alert struct {
	postedAlert
	// These are zero for the alert of a gap.
	Constraint finding.Constraint `json:"constraint,omitzero"`
	Namespace  string             `json:"namespace,omitempty"`
	Workload   finding.Workload   `json:"workload,omitzero"`
}

type postedAlert struct {
	Labels      map[string]string `json:"labels"`
	Annotations map[string]string `json:"annotations"`
	StartsAt    time.Time         `json:"startsAt"`
	// EndsAt is zero while it fires.
	EndsAt       time.Time `json:"endsAt,omitzero"`
	GeneratorURL string    `json:"generatorURL,omitempty"`
}

// id depends only on the labels, as Alertmanager's identity of an alert does.
func (a postedAlert) id() string {
	encoded, _ := json.Marshal(a.Labels)
	return string(object.Sum(encoded))
}

// alertFor takes a Notification with at most one violation. severity is for an alert that has none.
func alertFor(name, severity string, n Notification) alert {
	a := alert{postedAlert: postedAlert{
		Labels:      map[string]string{"alertname": name, "severity": severity, "cluster": n.Data.Cluster},
		Annotations: map[string]string{"summary": n.title(), "description": strings.Join(n.details(), "\n")},
		StartsAt:    n.Timestamp, GeneratorURL: n.Data.URL,
	}}
	for _, v := range n.Data.Violations {
		a.Constraint, a.Namespace, a.Workload = v.Finding.Constraint, n.Data.Namespace, n.Data.Workload
		maps.Copy(a.Labels, map[string]string{
			"severity": string(v.Finding.Severity), "owner": n.Data.Owner, "category": v.Finding.Category,
			"constraint": a.Constraint.String(), "namespace": v.Finding.Object.Scope(), "workload": a.Workload.String(),
		})
	}
	maps.DeleteFunc(a.Labels, func(_, value string) bool { return value == "" })
	return a
}

func (*alertmanager) kind() string { return "alertmanager" }
func (*alertmanager) limit() int   { return 1000 }

func (a *alertmanager) check() error {
	if _, err := a.header(); err != nil {
		return err
	}
	return a.endpoint.check()
}

func (a *alertmanager) header() (http.Header, error) {
	if a.TokenFile == "" {
		return http.Header{}, nil
	}
	token, err := auth.NewTokenFile(a.TokenFile).First()
	if err != nil {
		return nil, fmt.Errorf("tokenFile: %w", err)
	}
	return http.Header{"Authorization": {"Bearer " + token}}, nil
}

func (a *alertmanager) send(ctx context.Context, n Notification) error {
	summary := alertFor("ShardkeeperSummary", string(finding.Info), n)
	summary.Labels["id"], summary.EndsAt = n.ID, time.Now().Add(summaryLifetime)
	return a.sendAlerts(ctx, []alert{summary})
}

func (a *alertmanager) sendAlerts(ctx context.Context, alerts []alert) error {
	address, err := a.address()
	if err != nil {
		return err
	}
	const path = "/api/v2/alerts"
	address.Path = strings.TrimSuffix(strings.TrimSuffix(address.Path, "/"), path) + path
	for some := range slices.Chunk(alerts, alertsPerRequest) {
		posted := make([]postedAlert, len(some))
		for i := range some {
			if posted[i] = some[i].postedAlert; posted[i].EndsAt.IsZero() {
				posted[i].EndsAt = time.Now().Add(alertLifetime)
			}
		}
		header, err := a.header()
		if err != nil {
			return err
		}
		body, _ := json.Marshal(posted)
		if err := a.post(ctx, address, header, body); err != nil {
			return err
		}
	}
	return nil
}
