package e2e

import (
	"context"
	"errors"
	"math/rand/v2"
	"strings"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

// dryRunner asks the API server what its admission plugins say about requests, without storing anything.
type dryRunner struct {
	client   *dynamic.DynamicClient
	warnings []string
}

func (d *dryRunner) HandleWarningHeader(_ int, _, text string) { d.warnings = append(d.warnings, text) }

func (e *environment) dryRunner() *dryRunner {
	d := &dryRunner{}
	config, err := e.kube.RESTConfig(testbed.Admin)
	require.NoError(e.t, err)
	config.WarningHandler, config.WarningHandlerWithContext, config.QPS = d, nil, -1
	d.client = dynamic.NewForConfigOrDie(config)
	return d
}

func (d *dryRunner) resource(o *unstructured.Unstructured) dynamic.ResourceInterface {
	d.warnings = nil
	kind := o.GroupVersionKind()
	return d.client.Resource(kind.GroupVersion().WithResource(object.GuessResource(object.Kind(kind)).Plural)).Namespace(o.GetNamespace())
}

// create works for an object that exists too, since admission comes before the check for that.
func (d *dryRunner) create(ctx context.Context, o *unstructured.Unstructured) (warnings []string, refusal error) {
	_, err := d.resource(o).Create(ctx, o, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	if apierrors.IsAlreadyExists(err) {
		err = nil
	}
	return d.warnings, err
}

func (d *dryRunner) apply(ctx context.Context, o *unstructured.Unstructured) (warnings []string, err error) {
	_, err = d.resource(o).Apply(ctx, o.GetName(), o,
		metav1.ApplyOptions{FieldManager: "dry", Force: true, DryRun: []string{metav1.DryRunAll}})
	return d.warnings, err
}

func idOf(o *unstructured.Unstructured) string {
	return o.GetKind() + " " + o.GetNamespace() + "/" + o.GetName()
}

func byObject(findings []finding.Finding) map[string][]finding.Finding {
	grouped := map[string][]finding.Finding{}
	for _, f := range findings {
		id := f.Object.Kind + " " + f.Object.Namespace + "/" + f.Object.Name
		grouped[id] = append(grouped[id], f)
	}
	return grouped
}

// auditComplete audits once, and fails the test on a gap.
func (e *environment) auditComplete(args ...string) []finding.Finding {
	e.t.Helper()
	var done commandResult
	// The API server is not ready for a moment when it starts an informer for a policy's parameters.
	testbed.Eventually(e.t, func() error {
		done = runCommand(e.t, plainBuild, append([]string{"audit", "-o", "jsonl", "--fail-on=nothing", e.kubeconfig()}, args...)...)
		if strings.Contains(done.stderr, "the API server is not ready") {
			return errors.New(done.stderr)
		}
		return nil
	})
	require.Equal(e.t, 0, done.ExitCode(), done.stderr)
	return decodeLines(e.t, done.stdout)
}

// chooser makes the random choices of a generated case.
type chooser struct{ *rand.Rand }

func (c chooser) of(options ...string) string { return options[c.IntN(len(options))] }

// rarely returns one of the options one time in four, and otherwise nothing.
func (c chooser) rarely(options ...string) string {
	if c.IntN(4) > 0 {
		return ""
	}
	return c.of(options...)
}
