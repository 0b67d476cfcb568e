package writer_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/shardkeeper/shardkeeper/internal/kube"
	"github.com/shardkeeper/shardkeeper/internal/kube/writer"
	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

const (
	colour writer.Field = "spec colour"
	parts  writer.Field = "spec parts"
)

// widgetCRD gives each part a default size.
const widgetCRD = `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets.example.com},
	spec: {group: example.com, scope: Cluster, names: {kind: Widget, plural: widgets}, versions: [{name: v1, served: true, storage: true,
	schema: {openAPIV3Schema: {type: object, properties: {spec: {type: object, properties: {colour: {type: string}, note: {type: string},
	parts: {type: array, items: {type: object, properties: {name: {type: string}, size: {type: integer, default: 1}}}}}}}}}}]}}`

func widgets() object.Resource {
	return object.Resource{Kind: object.Kind{Group: "example.com", Version: "v1", Kind: "Widget"}, Plural: "widgets"}
}

// widgetServer is an API server with Widgets. Its mutating webhook changes any colour that starts with "loud" to beige.
type widgetServer struct {
	kube    *testbed.Kube
	widgets dynamic.ResourceInterface
}

func newWidgetServer(t *testing.T) *widgetServer {
	bed := testbed.For(t)
	kube, err := bed.StartKube(t.Context())
	require.NoError(t, err)
	webhook := bed.MutatingWebhook(t, "example.com", "widgets", func(widget []byte) string {
		if strings.Contains(string(widget), `"colour":"loud`) {
			return `[{"op": "replace", "path": "/spec/colour", "value": "beige"}]`
		}
		return ""
	})
	objects := manifest.Read("test", strings.NewReader("---\n"+widgetCRD+"\n---\n"+webhook+
		"\n---\n{apiVersion: example.com/v1, kind: Widget, metadata: {name: probe}, spec: {colour: loud}}")).Objects()
	require.NoError(t, kube.Apply(t.Context(), objects[:2]...))
	server := &widgetServer{kube: kube}
	server.widgets, err = kube.Resource(t.Context(), objects[2])
	require.NoError(t, err)
	testbed.Eventually(t, func() error {
		made, err := server.widgets.Create(t.Context(), objects[2], metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if err == nil && !strings.Contains(fmt.Sprint(made.Object["spec"]), "beige") {
			err = errors.New("the webhook is not called yet")
		}
		return err
	})
	return server
}

// fixture writes one Widget on a fake clock, and records the verbs that it sends.
type fixture struct {
	t *testing.T
	*widgetServer
	*writer.Writer
	writeClient *writer.Client
	kubeClient  *kube.Client
	registry    *prometheus.Registry
	target      writer.Target
	now         time.Time
	sent        []string
	// cached is the Widget as last read, or nil if it may have changed since.
	cached *object.Raw
}

func (s *widgetServer) fixture(t *testing.T, user string, mode writer.Mode) *fixture {
	kubeClient, err := kube.Connect(kube.Config{Kubeconfig: s.kube.Kubeconfig(user), QPS: -1})
	require.NoError(t, err)
	name := strings.ToLower(strings.NewReplacer("/", "-", "_", "-").Replace(t.Name()))
	f := &fixture{
		t: t, widgetServer: s, kubeClient: kubeClient, registry: prometheus.NewRegistry(), now: time.Now(),
		target: writer.Target{Type: writer.Reports, Resource: widgets(), Key: object.Key{Name: name}},
	}
	settings := writer.Settings{Modes: []string{"reports=" + string(mode)}, QPS: 1000, Burst: 1000}
	f.writeClient, err = writer.NewClient(f.send, settings, slog.New(slog.DiscardHandler), f.registry)
	require.NoError(t, err)
	f.writeClient.SetClock(func() time.Time { return f.now })
	f.newTerm()
	return f
}

func (f *fixture) send(ctx context.Context, request writer.Request) ([]byte, error) {
	verb := string(request.Verb)
	if request.DryRun {
		verb = "dry-run"
	}
	f.sent = append(f.sent, verb)
	f.cached = nil
	return f.kubeClient.Write(ctx, request)
}

func (f *fixture) newTerm() {
	f.Writer = f.writeClient.ForTerm(func(context.Context) error { return nil })
}

func (f *fixture) body() []byte {
	if f.cached == nil {
		raw, err := f.kubeClient.Get(f.t.Context(), widgets(), f.target.Key)
		require.NoError(f.t, err)
		f.cached = &raw
	}
	return f.cached.Body
}

func (f *fixture) observe() writer.Observed { return writer.Observe(f.body(), colour, parts) }

func (f *fixture) with(field writer.Field, value writer.Value) writer.Desired {
	return writer.Desired{Target: f.target, Create: true, Values: map[writer.Field]writer.Value{field: value}}
}

func (f *fixture) withColour(name string) writer.Desired { return f.with(colour, writer.ValueOf(name)) }

// reconcile calls Ensure every ten seconds for a minute, as a controller would, and returns the verbs that were sent.
func (f *fixture) reconcile(desired writer.Desired) string {
	for range 6 {
		f.Ensure(f.t.Context(), desired, f.observe())
		f.now = f.now.Add(10 * time.Second)
	}
	return f.takeSent()
}

func (f *fixture) takeSent() string {
	sent := strings.Join(f.sent, " ")
	f.sent = nil
	return sent
}

func (f *fixture) editAs(manager, spec string) {
	patch := []byte(`{"spec": ` + spec + `}`)
	_, err := f.widgets.Patch(f.t.Context(), f.target.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: manager})
	require.NoError(f.t, err)
	f.cached = nil
}

func (f *fixture) deleteAsOther() {
	require.NoError(f.t, f.widgets.Delete(f.t.Context(), f.target.Name, metav1.DeleteOptions{}))
	f.cached = nil
}

func (f *fixture) metric(name string) (sum float64) {
	families, err := f.registry.Gather()
	require.NoError(f.t, err)
	for _, family := range families {
		for _, series := range family.GetMetric() {
			if family.GetName() == name {
				sum += series.GetGauge().GetValue() + series.GetCounter().GetValue()
			}
		}
	}
	return sum
}
