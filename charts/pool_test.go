package charts

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"slices"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shardkeeper/shardkeeper/internal/api"
)

// apiClient reaches the pool's API through its Service.
type apiClient struct {
	url, token string
	client     *http.Client
}

func (c *cluster) api() apiClient {
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: c.tlsConfig(c.caCertificate())}}
	return apiClient{url: "https://" + c.kubelet.serviceAddress(name, 8080), token: c.secret("api", "token"), client: client}
}

// caCertificate returns the CA that the chart's notes tell clients to trust.
func (c *cluster) caCertificate() string {
	c.t.Helper()
	published, err := c.client.CoreV1().ConfigMaps(namespace).Get(c.t.Context(), name+"-ca", metav1.GetOptions{})
	require.NoError(c.t, err)
	return published.Data["ca.crt"]
}

func (c *cluster) tlsConfig(authority string) *tls.Config {
	c.t.Helper()
	roots := x509.NewCertPool()
	require.True(c.t, roots.AppendCertsFromPEM([]byte(authority)))
	return &tls.Config{RootCAs: roots}
}

// get uses a new connection for each request, so that requests are spread over the coordinators.
func get[Body any](client *http.Client, url, token string) (body Body, err error) {
	request, err := http.NewRequest(http.MethodGet, url, nil)
	if err != nil {
		return body, err
	}
	request.Close = true
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := client.Do(request)
	if err != nil {
		return body, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return body, fmt.Errorf("%s answered %s: %s", request.URL.Path, response.Status, text)
	}
	return body, errors.Join(err, json.Unmarshal(text, &body))
}

func (a apiClient) status() (api.Status, error) {
	return get[api.Status](a.client, a.url+api.StatusPath, a.token)
}

// findings returns sorted lines like "owner shop/cart-0". It reads only the first page.
func (a apiClient) findings() (brief []string, err error) {
	page, err := get[api.Page](a.client, fmt.Sprintf("%s%s?limit=%d", a.url, api.ViolationsPath, api.MaxLimit), a.token)
	for _, f := range page.Items {
		brief = append(brief, fmt.Sprintf("%s %s/%s", f.Constraint.Name, f.Object.Namespace, f.Object.Name))
	}
	slices.Sort(brief)
	return brief, err
}

// awaitComplete waits until the audit is complete, with as many workers as the Deployment asks for.
func (c *cluster) awaitComplete() (status api.Status) {
	c.t.Helper()
	c.eventually(func() (err error) {
		if status, err = c.api().status(); err != nil {
			return err
		}
		if want := int(*c.deployment("worker").Spec.Replicas); !status.Complete || len(status.Workers) != want {
			return fmt.Errorf("%d of %d workers have joined, and the problems are %v", len(status.Workers), want, status.Problems)
		}
		return nil
	})
	return status
}

func (c *cluster) awaitFindings(want ...string) {
	c.t.Helper()
	c.eventually(func() error {
		c.awaitComplete()
		found, err := c.api().findings()
		if err == nil && !slices.Equal(found, slices.Sorted(slices.Values(want))) {
			err = fmt.Errorf("the findings are %v, and not %v", found, want)
		}
		return err
	})
}

// exec is kubectl exec in a coordinator.
func (c *cluster) exec(command ...string) (string, error) {
	coordinator := c.kubelet.running(ofComponent("coordinator"))[0]
	output, err := exec.CommandContext(c.t.Context(), "env", coordinator.commandLine(command...)...).CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%v: %w\n%s", command, err, bytes.TrimSpace(output))
	}
	return string(output), err
}

// awaitDoctor waits until shardkeeper doctor succeeds, and returns its output.
func (c *cluster) awaitDoctor() (output string) {
	c.t.Helper()
	c.eventually(func() (err error) {
		output, err = c.exec("shardkeeper", "doctor")
		return err
	})
	return output
}
