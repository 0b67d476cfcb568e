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

// widgetCRD gives each part a size.
const widgetCRD = `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets.example.com},
	spec: {group: example.com, scope: Cluster, names: {kind: Widget, plural: widgets}, versions: [{name: v1, served: true, storage: true,
	schema: {openAPIV3Schema: {type: object, properties: {spec: {type: object, properties: {colour: {type: string}, note: {type: string},
	parts: {type: array, items: {type: object, properties: {name: {type: string}, size: {type: integer, default: 1}}}}}}}}}}]}}`

func widgets() object.Resource {
	return object.Resource{Kind: object.Kind{Group: "example.com", Version: "v1", Kind: "Widget"}, Plural: "widgets"}
}

// workshop is an API server with Widgets, whose webhook repaints those that start with "loud".
type workshop struct {
	kube    *testbed.Kube
	widgets dynamic.ResourceInterface
}

func newWorkshop(t *testing.T) *workshop {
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
	w := &workshop{kube: kube}
	w.widgets, err = kube.Resource(t.Context(), objects[2])
	require.NoError(t, err)
	testbed.Eventually(t, func() error {
		made, err := w.widgets.Create(t.Context(), objects[2], metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if err == nil && !strings.Contains(fmt.Sprint(made.Object["spec"]), "beige") {
			err = errors.New("the webhook is not called yet")
		}
		return err
	})
	return w
}

// hand writes one Widget, on a clock of its own, and notes what it sends.
type hand struct {
	t *testing.T
	*workshop
	*writer.Writer
	channel  *writer.Client
	client   *kube.Client
	registry *prometheus.Registry
	target   writer.Target
	now      time.Time
	sent     []string
}

func (w *workshop) hand(t *testing.T, user string, mode writer.Mode) *hand {
	client, err := kube.Connect(kube.Config{Kubeconfig: w.kube.Kubeconfig(user), QPS: 1000, Burst: 1000})
	require.NoError(t, err)
	name := strings.ToLower(strings.NewReplacer("/", "-", "_", "-").Replace(t.Name()))
	h := &hand{
		t: t, workshop: w, client: client, registry: prometheus.NewRegistry(), now: time.Now(),
		target: writer.Target{Type: writer.Reports, Resource: widgets(), Key: object.Key{Name: name}},
	}
	h.channel, err = writer.NewClient(func(ctx context.Context, request writer.Request) ([]byte, error) {
		if h.sent = append(h.sent, string(request.Verb)); request.DryRun {
			h.sent[len(h.sent)-1] = "dry-run"
		}
		return client.Write(ctx, request)
	}, writer.Settings{Modes: []string{"reports=" + string(mode)}, QPS: 1000, Burst: 1000}, slog.New(slog.DiscardHandler), h.registry)
	require.NoError(t, err)
	h.channel.SetClock(func() time.Time { return h.now })
	h.newTerm()
	return h
}

func (h *hand) newTerm() { h.Writer = h.channel.ForTerm(func(context.Context) error { return nil }) }

func (h *hand) body() []byte {
	raw, err := h.client.Get(h.t.Context(), widgets(), h.target.Key)
	require.NoError(h.t, err)
	return raw.Body
}

func (h *hand) seen() writer.Observed { return writer.Observe(h.body(), colour, parts) }

func (h *hand) goal(field writer.Field, value writer.Value) writer.Desired {
	return writer.Desired{Target: h.target, Create: true, Values: map[writer.Field]writer.Value{field: value}}
}

func (h *hand) paint(name string) writer.Desired { return h.goal(colour, writer.ValueOf(name)) }

// insist asks for a goal as a controller would, over a minute, and returns what was sent.
func (h *hand) insist(desired writer.Desired) string {
	for range 6 {
		h.Ensure(h.t.Context(), desired, h.seen())
		h.now = h.now.Add(10 * time.Second)
	}
	return h.takeSent()
}

func (h *hand) takeSent() string {
	sent := strings.Join(h.sent, " ")
	h.sent = nil
	return sent
}

func (h *hand) editAs(manager, spec string) {
	_, err := h.widgets.Patch(h.t.Context(), h.target.Name, types.MergePatchType, []byte(`{"spec": `+spec+`}`), metav1.PatchOptions{FieldManager: manager})
	require.NoError(h.t, err)
}

func (h *hand) metric(name string) (sum float64) {
	families, err := h.registry.Gather()
	require.NoError(h.t, err)
	for _, family := range families {
		for _, series := range family.GetMetric() {
			if family.GetName() == name {
				sum += series.GetGauge().GetValue() + series.GetCounter().GetValue()
			}
		}
	}
	return sum
}
