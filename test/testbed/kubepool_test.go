package testbed

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/discovery"
)

func TestABorrowedServerKeepsNothingOfTheTestBefore(t *testing.T) {
	SkipIfShort(t)
	var pool KubePool
	t.Cleanup(pool.Close)
	const (
		widgets              = "/apis/example.com/v1/widgets"
		shop                 = "/api/v1/namespaces/shop"
		terminatingNamespace = "/api/v1/namespaces/kube-node-lease"
		deletedRole          = "/apis/rbac.authorization.k8s.io/v1/clusterroles/system:heapster"
	)
	var first *Kube
	t.Run("a test leaves changes behind", func(t *testing.T) {
		first = pool.Borrow(t)
		require.NoError(t, first.Load(t.Context(), []json.RawMessage{
			[]byte(`{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}}`),
			[]byte(`{"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
				"metadata": {"name": "widgets.example.com"},
				"spec": {"group": "example.com", "scope": "Cluster", "names": {"kind": "Widget", "plural": "widgets"},
				"versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}}]}}`),
		}))
		config, err := first.RESTConfig(Auditor)
		require.NoError(t, err)
		client := discovery.NewDiscoveryClientForConfigOrDie(config).RESTClient()
		Eventually(t, func() error { return client.Get().AbsPath(widgets).Do(t.Context()).Error() })
		for _, path := range []string{terminatingNamespace, deletedRole} {
			require.NoError(t, client.Delete().AbsPath(path).Do(t.Context()).Error())
		}
		requests, err := first.Requests("list", "widgets")
		require.NoError(t, err)
		require.NotEmpty(t, requests)
	})
	t.Run("the next sees none, and kills the server", func(t *testing.T) {
		k := pool.Borrow(t)
		require.Same(t, first, k)
		get := func(path string) ([]byte, error) {
			return k.discovery.RESTClient().Get().AbsPath(path).DoRaw(t.Context())
		}
		for _, path := range []string{widgets, shop} {
			_, err := get(path)
			require.True(t, apierrors.IsNotFound(err), "%s: %v", path, err)
		}
		for _, path := range []string{terminatingNamespace, deletedRole} {
			body, err := get(path)
			require.NoError(t, err)
			require.NotContains(t, string(body), "deletionTimestamp")
		}
		requests, err := k.Requests("list", "")
		require.NoError(t, err)
		require.Empty(t, requests)
		k.Server.Kill()
	})
	require.Nil(t, pool.takeIdle(), "a killed server must not be lent again")
}

func TestATestsAdmissionPolicyNeverJudgesTheNextTest(t *testing.T) {
	SkipIfShort(t)
	var pool KubePool
	t.Cleanup(pool.Close)
	configMap := func(name string) []json.RawMessage {
		return []json.RawMessage{
			fmt.Appendf(nil, `{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": "default", "name": %q}}`, name),
		}
	}
	var first *Kube
	t.Run("a test denies every ConfigMap", func(t *testing.T) {
		first = pool.Borrow(t)
		require.NoError(t, first.Load(t.Context(), []json.RawMessage{
			[]byte(`{"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingAdmissionPolicy", "metadata": {"name": "none"},
				"spec": {"validations": [{"expression": "false"}], "matchConstraints": {"resourceRules": [
				{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"]}]}}}`),
			[]byte(`{"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingAdmissionPolicyBinding",
				"metadata": {"name": "none"}, "spec": {"policyName": "none", "validationActions": ["Deny"]}}`),
		}))
		attempts := 0
		Eventually(t, func() error {
			attempts++
			if err := first.Load(t.Context(), configMap(fmt.Sprint("c", attempts))); !strings.Contains(fmt.Sprint(err), "denied") {
				return errors.Join(errors.New("the policy is not enforced yet"), err)
			}
			return nil
		})
	})
	t.Run("the next creates one", func(t *testing.T) {
		k := pool.Borrow(t)
		require.NoError(t, k.Load(t.Context(), configMap("c")))
		require.NotSame(t, first, k)
	})
}
