package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/test/testbed"
	"github.com/shardkeeper/shardkeeper/test/testbed/remote"
)

const (
	gatekeeperNamespace = "gatekeeper-system"
	// firstPass is the audit interval. It gives Gatekeeper time to compile its templates and fill its inventory.
	firstPass = 40 * time.Second
	// messageBytes is the length at which Gatekeeper truncates a message.
	messageBytes = 256
)

// auditWithGatekeeper measures one pass, which leaves Gatekeeper's start-up out.
func (e *environment) auditWithGatekeeper(ctx context.Context) (bar, error) {
	const label = "Gatekeeper, one pass"
	if err := e.installGatekeeper(ctx); err != nil {
		return bar{}, err
	}
	gatekeeper, err := e.startGatekeeper(ctx, firstPass)
	if err != nil {
		return bar{}, err
	}
	defer gatekeeper.Kill()
	if strings.Contains(gatekeeper.Log(), "audit_started") {
		return bar{}, errors.New("a pass began before Gatekeeper was ready; the machine is too busy")
	}
	reach := func(event string) (testbed.Usage, error) {
		err := await(ctx, pollInterval, []*testbed.Process{gatekeeper}, func() error {
			if !strings.Contains(gatekeeper.Log(), event) {
				return fmt.Errorf("no %s in Gatekeeper's log", event)
			}
			return nil
		})
		if err != nil {
			return testbed.Usage{}, err
		}
		return gatekeeper.Usage()
	}
	before, err := reach("audit_started")
	if err != nil {
		return bar{}, err
	}
	began := time.Now()
	after, err := reach("audit_finished")
	if err != nil {
		return bar{}, err
	}
	gatekeeper.Kill()
	e.record(label, cpuSeconds(after.CPU-before.CPU))
	e.record("  time", seconds(time.Since(began)))
	e.record("  peak RSS", mebibytes(after.PeakBytes))

	// The cluster now holds Gatekeeper's own objects, which a constraint may match.
	ours, _, err := e.audit(ctx, e.policies, "--kubeconfig", e.kubeconfig())
	if err != nil {
		return bar{}, err
	}
	if err := agree(loggedFindings(gatekeeper.Log()), truncateMessages(ours)); err != nil {
		return bar{}, fmt.Errorf("against Gatekeeper: %w", err)
	}
	return bar{label, after.CPU - before.CPU}, nil
}

// installGatekeeper creates the policies. It runs Gatekeeper meanwhile, since that creates the constraints' CRDs.
func (e *environment) installGatekeeper(ctx context.Context) error {
	content := manifest.ReadPaths(slices.Concat(e.gatekeeperSetup, e.policies), nil)
	if err := errors.Join(content.Err(), e.apply(ctx, namespaceDocument(gatekeeperNamespace, ""))); err != nil {
		return err
	}
	var crds, constraints, others []*unstructured.Unstructured
	for _, o := range content.Objects() {
		switch o.GroupVersionKind().Group {
		case "apiextensions.k8s.io":
			crds = append(crds, o)
		case "constraints.gatekeeper.sh":
			constraints = append(constraints, o)
		default:
			others = append(others, o)
		}
	}
	if err := e.create(ctx, append(crds, others...)); err != nil {
		return err
	}
	gatekeeper, err := e.startGatekeeper(ctx, waitTimeout)
	if err != nil {
		return err
	}
	defer gatekeeper.Kill()
	return e.create(ctx, constraints)
}

// create drops fields that a CRD's schema lacks. Server-side apply would reject them.
func (e *environment) create(ctx context.Context, objects []*unstructured.Unstructured) error {
	for _, o := range objects {
		resource, err := e.kube.Resource(ctx, o)
		if err == nil {
			_, err = resource.Create(ctx, o, metav1.CreateOptions{})
		}
		if err != nil {
			return fmt.Errorf("%s %s: %w", o.GetKind(), o.GetName(), err)
		}
	}
	return nil
}

// startGatekeeper runs Gatekeeper's audit with its cheapest settings, on loopback only. It selects OpenTelemetry
// because the Prometheus exporter cannot be bound to loopback.
func (e *environment) startGatekeeper(ctx context.Context, interval time.Duration) (*testbed.Process, error) {
	ports, err := e.sandbox.Ports(2)
	if err != nil {
		return nil, err
	}
	scratch, err := os.MkdirTemp(e.sandbox.Dir, "gatekeeper")
	if err != nil {
		return nil, err
	}
	health := testbed.Loopback(ports[0])
	unusedCollector := testbed.Loopback(ports[1])
	e.sandbox.Env = []string{"POD_NAMESPACE=" + gatekeeperNamespace, "POD_NAME=bench"}
	defer func() { e.sandbox.Env = nil }()
	process, err := e.sandbox.Start("gatekeeper", e.gatekeeper, "--kubeconfig="+e.kube.Kubeconfig(testbed.Admin),
		"--operation=audit", "--operation=status", "--operation=generate", "--debug-use-fake-pod", "--disable-cert-rotation",
		"--audit-match-kind-only", "--audit-chunk-size=5000", fmt.Sprintf("--audit-interval=%.0f", interval.Seconds()),
		"--api-cache-dir="+scratch,
		"--enable-external-data=false", "--default-create-vap-for-templates=false", "--default-create-vap-binding-for-constraints=false",
		"--host=127.0.0.1", "--health-addr="+health, "--metrics-addr=0",
		"--metrics-backend=opentelemetry", "--otlp-endpoint="+unusedCollector, "--otlp-metric-interval=24h")
	if err != nil {
		return nil, err
	}
	return process, process.Await(ctx, func() error {
		code, body, err := remote.URL("http://" + health).Get("/readyz")
		if err == nil && code != http.StatusOK {
			err = errors.New(body)
		}
		return err
	})
}

// loggedFindings returns the findings that Gatekeeper logged in its first pass.
func loggedFindings(log string) findingCounts {
	log, _, _ = strings.Cut(log, "audit_finished")
	found := findingCounts{}
	for line := range strings.Lines(log) {
		var entry struct {
			Event          string `json:"event_type"`
			Message        string `json:"msg"`
			ConstraintKind string `json:"constraint_kind"`
			ConstraintName string `json:"constraint_name"`
			Action         string `json:"constraint_action"`
			Group          string `json:"resource_group"`
			Version        string `json:"resource_api_version"`
			Kind           string `json:"resource_kind"`
			Namespace      string `json:"resource_namespace"`
			Name           string `json:"resource_name"`
		}
		if json.Unmarshal([]byte(line), &entry) == nil && entry.Event == "violation_audited" {
			subject := finding.Object{
				Group: entry.Group, Version: entry.Version, Kind: entry.Kind, Namespace: entry.Namespace, Name: entry.Name,
			}
			constraint := finding.Constraint{Kind: entry.ConstraintKind, Name: entry.ConstraintName}
			found[findingKey{constraint, subject, entry.Action, entry.Message}]++
		}
	}
	return found
}

// truncateMessages shortens messages as Gatekeeper's log does, even within a character.
func truncateMessages(whole findingCounts) findingCounts {
	cut := findingCounts{}
	for r, times := range whole {
		if len(r.message) > messageBytes {
			r.message = string([]rune(r.message[:messageBytes-len("...")])) + "..."
		}
		cut[r] += times
	}
	return cut
}
