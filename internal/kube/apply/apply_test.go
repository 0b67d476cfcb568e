package apply

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

const widgets = `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets.example.com},
  spec: {group: example.com, scope: Namespaced, names: {kind: Widget, plural: widgets}, versions: [{name: v1, served: true, storage: true,
    schema: {openAPIV3Schema: {type: object, properties: {spec: {type: object, properties: {
      size: {type: integer, default: 1}, dropped: {type: string},
      resources: {type: array, items: {type: object, properties: {name: {type: string}}}},
      parts: {type: array, items: {type: object, properties: {name: {type: string}, color: {type: string, default: red}}}}}}}}}}]}}`

func parse(t *testing.T, text string) []*unstructured.Unstructured {
	t.Helper()
	content := manifest.Read("test", strings.NewReader("---\n"+text))
	require.NoError(t, content.Err())
	return content.Objects()
}

// withoutAllocated removes what the API server allocates or admission adds, which a new object is documented to lack.
func withoutAllocated(o *unstructured.Unstructured) fields {
	o = withoutServerFields(o.DeepCopy())
	spec := child(o.Object, "spec")
	for _, name := range []string{"clusterIP", "clusterIPs", "ipFamilies", "ipFamilyPolicy"} {
		delete(spec, name)
	}
	for _, port := range all(spec, "ports") {
		delete(port, "nodePort")
	}
	switch o.GetKind() {
	case "Job":
		delete(spec, "selector")
		delete(child(spec, "template"), "metadata")
	case "Pod":
		for _, name := range []string{"tolerations", "priority", "preemptionPolicy"} {
			delete(spec, name)
		}
	}
	annotations := child(o.Object, "metadata", "annotations")
	if delete(annotations, "deprecated.daemonset.template.generation"); len(annotations) == 0 {
		delete(child(o.Object, "metadata"), "annotations")
	}
	return o.Object
}

func TestItStoresWhatTheAPIServerDoes(t *testing.T) {
	server, err := testbed.For(t).StartKube(t.Context())
	require.NoError(t, err)
	require.NoError(t, server.Apply(t.Context(), parse(t, widgets)...))
	crd, err := ParseCRD(parse(t, widgets)[0])
	require.NoError(t, err)
	applier := NewApplier()
	get := func(t *testing.T, o *unstructured.Unstructured) *unstructured.Unstructured {
		resource, err := server.Resource(t.Context(), o)
		require.NoError(t, err)
		live, err := resource.Get(t.Context(), o.GetName(), metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return nil
		}
		require.NoError(t, err)
		return live
	}
	predict := func(t *testing.T, o, live *unstructured.Unstructured) *unstructured.Unstructured {
		own := crd
		if o.GetKind() != "Widget" {
			own = nil
		}
		predicted, err := applier.Apply(o, live, own)
		require.NoError(t, err)
		return predicted
	}
	// Helm before version 4 leaves the same record as a client-side apply, but for the annotation.
	for tag, flags := range map[string][]string{
		"client-side": {"apply"}, "server-side": {"apply", "--server-side"}, "like-helm": {"apply", "--field-manager=helm"},
	} {
		t.Run(tag, func(t *testing.T) {
			read := func(name string) string {
				text, err := os.ReadFile(filepath.Join("testdata", name))
				require.NoError(t, err)
				return strings.ReplaceAll(string(text), "TAG", tag)
			}
			kubectl := func(text string, args ...string) {
				cmd := exec.CommandContext(t.Context(), testbed.Tool("kubectl"),
					append(args, "-f", "-", "--kubeconfig", server.Kubeconfig(testbed.Admin), "--cache-dir", t.TempDir())...)
				cmd.Stdin = strings.NewReader(text)
				output, err := cmd.CombinedOutput()
				require.NoError(t, err, "%s", output)
			}
			live := func(o *unstructured.Unstructured) *unstructured.Unstructured {
				stored := get(t, o)
				if stored != nil && tag == "like-helm" {
					unstructured.RemoveNestedField(stored.Object, "metadata", "annotations",
						"kubectl.kubernetes.io/last-applied-configuration")
					if len(stored.GetAnnotations()) == 0 {
						stored.SetAnnotations(nil)
					}
				}
				return stored
			}
			for _, file := range []string{"first.yaml", "second.yaml"} {
				objects := parse(t, read(file))
				var predicted []*unstructured.Unstructured
				for _, o := range objects {
					predicted = append(predicted, predict(t, o, live(o)))
				}
				kubectl(read(file), flags...)
				for i, o := range objects {
					assert.Empty(t, cmp.Diff(withoutAllocated(live(o)), withoutAllocated(predicted[i])), "%s: %s", file, o.GetKind())
				}
				require.NoError(t, server.Apply(t.Context(), parse(t, read("drift.yaml"))...))
				kubectl("---\n{apiVersion: apps/v1, kind: ReplicaSet, metadata: {name: trimmed, namespace: "+tag+"}}", "set", "resources",
					"--limits=cpu=2")
				for _, o := range objects {
					if tag == "like-helm" && file == "second.yaml" && o.GetKind() == "Deployment" {
						// Its imagePullPolicy is the default of its earlier image, and that record cannot tell it from a dropped field.
						continue
					}
					stored := live(o)
					assert.Empty(t, cmp.Diff(stored.Object, predict(t, o, stored).Object), "%s again: %s", file, o.GetKind())
				}
			}
		})
	}
}

func TestWhatTheServerCannotShow(t *testing.T) {
	const pod = `{apiVersion: v1, kind: Pod, metadata: {name: a, %s}, spec: {containers: [%s]}}`
	build := func(metadata, containers string) *unstructured.Unstructured {
		return parse(t, fmt.Sprintf(pod, metadata, containers))[0]
	}
	applier := NewApplier()

	// A webhook has injected a container and limits, which nobody owns.
	live := build(`managedFields: [{manager: helm, operation: Update, fieldsV1: {"f:spec": {"f:containers": {
		'k:{"name":"app"}': {".": {}, "f:name": {}, "f:image": {}, "f:resources": {}}}}}}]`,
		`{name: proxy, image: "proxy:1"}, {name: app, image: "app:1", resources: {limits: {cpu: "1"}}}`)
	applied, err := applier.Apply(build("", `{name: app, image: "app:2", newerField: true}`), live, nil)
	require.NoError(t, err)
	containers := all(applied.Object, "spec.containers")
	require.Len(t, containers, 2)
	require.Equal(t, "proxy", containers[0]["name"])
	require.Equal(t, fields{"cpu": "1"}, child(containers[1], "resources", "limits"))
	require.Equal(t, true, containers[1]["newerField"])

	// With no record of who set a label, the manifest removes it, unless Helm would add it again.
	live = build("labels: {a: b, app.kubernetes.io/managed-by: Helm}", "{name: app}")
	applied, err = applier.Apply(build("", "{name: app}"), live, nil)
	require.NoError(t, err)
	require.Equal(t, map[string]string{"app.kubernetes.io/managed-by": "Helm"}, applied.GetLabels())

	_, err = applier.Apply(build("", "{name: app, ports: 80}"), nil, nil)
	require.ErrorContains(t, err, "it is not a valid Pod")
}
