package charts

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/shardkeeper/shardkeeper/test/testbed"
)

func TestPeopleReachAnInstallWithKubectl(t *testing.T) {
	t.Parallel()
	sandbox := testbed.For(t)
	network := sandbox.StartPodNetwork(t)
	c := newControlPlaneIn(t, sandbox, network.Flag).withPods()
	c.applyExamples("cluster")
	c.apply(`{apiVersion: v1, kind: ServiceAccount, metadata: {namespace: shop, name: developer}}`)
	notes := c.install(values(t, smallPool), values(t, `
auth: {grants: [api=serviceaccount:shop/developer]}
access: {enabled: true, subjects: [{kind: Group, name: "system:serviceaccounts:shop"}]}
networkPolicy: {enabled: true}`), `--set-file=policies.files.labels\.yaml=../examples/policies/required-labels.yaml`)
	require.Contains(t, notes, "kubectl shardkeeper violations")
	require.Contains(t, notes, "networkPolicy.apiFrom")
	c.awaitFindings("owner shop/cart-0")
	coordinator := c.kubelet.running(ofComponent("coordinator"))[0]
	require.NoError(t, c.kube.AddEndpoint(t.Context(), namespace, name, coordinator.Name))
	network.LeadTo(c.kubelet.serviceAddress(name, 8080))

	binary, err := testbed.Binary(false)
	require.NoError(t, err)
	kubectl := testbed.Kubectl(t, binary)
	config, err := clientcmd.LoadFromFile(c.kube.Kubeconfig(testbed.Admin))
	require.NoError(t, err)
	developer, withoutToken := filepath.Join(t.TempDir(), "developer"), filepath.Join(t.TempDir(), "administrator")
	require.NoError(t, testbed.WriteKubeconfig(developer, config.Clusters["test"], c.tokenOf("developer")))
	// Like one with a client certificate, a user who impersonates has no token to show.
	config.AuthInfos["test"].Impersonate, config.AuthInfos["test"].ImpersonateGroups = "root", []string{"system:masters"}
	require.NoError(t, clientcmd.WriteToFile(*config, withoutToken))
	for _, kubeconfig := range []string{developer, withoutToken} {
		c.eventually(func() error {
			if output, code := kubectl(kubeconfig, "shardkeeper", "violations"); code != 0 || !strings.Contains(output, "cart-0") {
				return fmt.Errorf("%s got the exit code %d:\n%s", kubeconfig, code, output)
			}
			return nil
		})
	}

	for _, request := range []authorizationv1.ResourceAttributes{
		{Verb: "get", Resource: "services", Subresource: "proxy", Name: name + "-redis:redis"},
		{Verb: "get", Resource: "services", Subresource: "proxy", Name: name + "-metrics:metrics"},
		{Verb: "create", Resource: "pods", Subresource: "portforward", Name: coordinator.Name},
		{Verb: "create", Resource: "serviceaccounts", Subresource: "token", Name: name + "-cli"},
	} {
		request.Namespace = namespace
		review, err := c.client.AuthorizationV1().SubjectAccessReviews().Create(t.Context(), &authorizationv1.SubjectAccessReview{
			Spec: authorizationv1.SubjectAccessReviewSpec{Groups: []string{"system:serviceaccounts:shop"}, ResourceAttributes: &request},
		}, metav1.CreateOptions{})
		require.NoError(t, err)
		require.False(t, review.Status.Allowed, request)
	}
	require.False(t, c.may("cli", "list configmaps"))
}
