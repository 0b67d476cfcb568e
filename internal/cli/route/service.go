package route

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
)

// Auto stands for the Service that the cluster's administrators have published.
const Auto = "auto"

const (
	// publishedLabel marks a ConfigMap in kube-public that names a pool's Service under publishedKey.
	publishedLabel = "shardkeeper.io/pool"
	publishedKey   = "service"
	// defaultPort is the name that the chart gives the API's port.
	defaultPort = "api"
)

// service is one port of a pool's Service.
type service struct{ scheme, namespace, name, port string }

func parseService(text string) (service, error) {
	const label = `([a-z0-9][a-z0-9-]{0,62})`
	parts := regexp.MustCompile(`^(?:(https?)://)?` + label + `/` + label + `(?::` + label + `)?$`).FindStringSubmatch(text)
	if parts == nil {
		return service{}, fmt.Errorf("%q is not of the form [http://]NAMESPACE/NAME[:PORT]", text)
	}
	return service{scheme: cmp.Or(parts[1], "https"), namespace: parts[2], name: parts[3], port: cmp.Or(parts[4], defaultPort)}, nil
}

func (s service) String() string { return s.namespace + "/" + s.name }

// proxyName is the name in the proxy's URL, and so the one that an RBAC rule must have.
func (s service) proxyName() string { return s.scheme + ":" + s.name + ":" + s.port }

// publishedService returns the one Service that a ConfigMap in kube-public names.
//
// It never searches Services by label or tries a usual name: a tenant may be able to create those, and would be sent the token.
func publishedService(ctx context.Context, core corev1client.CoreV1Interface) (service, error) {
	const advice = "name its Service with --service NAMESPACE/NAME"
	published, err := core.ConfigMaps(metav1.NamespacePublic).List(ctx, metav1.ListOptions{LabelSelector: publishedLabel})
	if err != nil {
		return service{}, fmt.Errorf("cannot find the cluster's pool: %w\n%s, or ask to be among the chart's access.subjects", err, advice)
	}
	var names []string
	for _, configMap := range published.Items {
		names = append(names, configMap.Data[publishedKey])
	}
	switch names = slices.Compact(slices.Sorted(slices.Values(names))); len(names) {
	case 0:
		return service{}, fmt.Errorf("no pool is published in this cluster; set the chart's access.enabled, or %s", advice)
	case 1:
		found, err := parseService(names[0])
		if err != nil {
			return found, fmt.Errorf("ConfigMap %s/%s: %s: %w", metav1.NamespacePublic, published.Items[0].Name, publishedKey, err)
		}
		return found, nil
	default:
		return service{}, fmt.Errorf("this cluster has several pools; choose one with --service: %s", strings.Join(names, ", "))
	}
}

// explain returns the error for a response that the API server has written itself, and nil for any other.
func (s service) explain(code int, body []byte) error {
	var status metav1.Status
	if json.Unmarshal(body, &status) != nil || status.Kind != "Status" {
		return nil //nolint:nilerr // The body is not the API server's.
	}
	advice := "check that a coordinator is ready, and that no NetworkPolicy or firewall keeps the API server from it"
	switch {
	case code == http.StatusUnauthorized:
		advice = "the API server does not accept the kubeconfig's credentials; log in again"
	case code == http.StatusForbidden:
		advice = fmt.Sprintf(`ask to be among the chart's access.subjects, or for this rule in the namespace %s: `+
			`{apiGroups: [""], resources: ["services/proxy"], resourceNames: [%q], verbs: ["get", "create"]}`, s.namespace, s.proxyName())
	case code == http.StatusNotFound:
		advice = "check --service and --context"
	case strings.Contains(status.Message, "does not look like a TLS handshake") ||
		strings.Contains(status.Message, "HTTP response to HTTPS"):
		advice = fmt.Sprintf("the pool serves no TLS; to let the API server pass your token on in the clear, give --service http://%s", s)
	case strings.Contains(status.Message, "no endpoints available"):
		advice = "check that a coordinator is ready, and that the Service has the port " + s.port
	}
	return errors.New("cannot reach the pool at the Service " + s.String() + ": " + status.Message + "\n" + advice)
}
