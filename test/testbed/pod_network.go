package testbed

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
)

// podIP is reserved for documentation. Nothing dials it.
const podIP = "192.0.2.1"

// PodNetwork lets the API server's Service proxy reach one server on loopback.
//
// Endpoints may not be on loopback. So the API server is given a tunnel for its traffic to Pods, as with Konnectivity,
// and the tunnel leads every connection to that one server.
type PodNetwork struct {
	// Flag is for StartKube.
	Flag string

	target atomic.Pointer[string]
}

// StartPodNetwork serves the tunnel until the test ends.
func (s *Sandbox) StartPodNetwork(t testing.TB) *PodNetwork {
	t.Helper()
	// The path of a socket must be short.
	dir, err := os.MkdirTemp("", "pods") //nolint:usetesting // The test's own folder has the test's name in it.
	require.NoError(t, err)
	socket := filepath.Join(dir, "socket")
	listener, err := net.Listen("unix", socket)
	require.NoError(t, err)
	t.Cleanup(func() {
		_ = listener.Close()
		_ = os.RemoveAll(dir)
	})
	config, err := s.Write("egress.yaml", fmt.Appendf(nil, `apiVersion: apiserver.k8s.io/v1beta1
kind: EgressSelectorConfiguration
egressSelections: [{name: cluster, connection: {proxyProtocol: HTTPConnect, transport: {uds: {udsName: %q}}}}]`, socket))
	require.NoError(t, err)
	s.ServerEnv = append(s.ServerEnv, "NO_PROXY=*")
	n := &PodNetwork{Flag: "--egress-selector-config-file=" + config}
	go func() { _ = http.Serve(listener, http.HandlerFunc(n.tunnel)) }()
	return n
}

func (n *PodNetwork) tunnel(w http.ResponseWriter, _ *http.Request) {
	target := n.target.Load()
	if target == nil {
		w.WriteHeader(http.StatusBadGateway)
		return
	}
	server, err := net.Dial("tcp", *target)
	if err != nil {
		w.WriteHeader(http.StatusBadGateway)
		return
	}
	defer server.Close()
	client, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer client.Close()
	fmt.Fprint(client, "HTTP/1.1 200 OK\r\n\r\n")
	Splice(client, server)
}

// LeadTo sends the API server's next connections to an address on loopback.
func (n *PodNetwork) LeadTo(address string) { n.target.Store(&address) }

// AddEndpoint gives a Pod an address, and makes it the endpoint of the port "api" of a Service in its namespace.
// It writes both kinds of endpoints, since API servers differ in which they read.
func (k *Kube) AddEndpoint(ctx context.Context, namespace, service, pod string) error {
	config, err := k.RESTConfig(Admin)
	if err != nil {
		return err
	}
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	status := fmt.Appendf(nil, `{"status": {"podIP": %q, "podIPs": [{"ip": %[1]q}]}}`, podIP)
	if _, err := client.CoreV1().Pods(namespace).Patch(ctx, pod, types.MergePatchType, status, metav1.PatchOptions{},
		"status"); err != nil {
		return err
	}
	meta := metav1.ObjectMeta{Name: service, Labels: map[string]string{discoveryv1.LabelServiceName: service}}
	target := &corev1.ObjectReference{Kind: "Pod", Namespace: namespace, Name: pod}
	_, err = client.DiscoveryV1().EndpointSlices(namespace).Create(ctx, &discoveryv1.EndpointSlice{
		ObjectMeta: meta, AddressType: discoveryv1.AddressTypeIPv4,
		Endpoints: []discoveryv1.Endpoint{{Addresses: []string{podIP}, TargetRef: target}},
		Ports:     []discoveryv1.EndpointPort{{Name: new("api"), Port: new(int32(8080))}},
	}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	//nolint:staticcheck // The Service proxy of Kubernetes 1.34 reads the deprecated kind.
	_, err = client.CoreV1().Endpoints(namespace).Create(ctx, &corev1.Endpoints{ObjectMeta: meta, Subsets: []corev1.EndpointSubset{{
		Addresses: []corev1.EndpointAddress{{IP: podIP, TargetRef: target}}, Ports: []corev1.EndpointPort{{Name: "api", Port: 8080}},
	}}}, metav1.CreateOptions{})
	return err
}
