package charts

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"path/filepath"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/shardkeeper/shardkeeper/test/testbed"
)

// prometheus is the URL of a running Prometheus.
type prometheus string

type serviceMonitor struct {
	Spec struct {
		Selector  metav1.LabelSelector `json:"selector"`
		Endpoints []struct {
			Port string `json:"port"`
		} `json:"endpoints"`
	} `json:"spec"`
}

type prometheusRule struct {
	Spec map[string]any `json:"spec"`
}

type targetGroup struct {
	Targets []string          `json:"targets"`
	Labels  map[string]string `json:"labels"`
}

// installCRDs installs CRDs without a schema, so that the chart can create objects for operators that do not run here.
func (c *cluster) installCRDs(group, version string, kindsAndPlurals ...string) {
	for i := 0; i < len(kindsAndPlurals); i += 2 {
		c.apply(fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: %[4]s.%[1]s},
			spec: {group: %[1]s, scope: Namespaced, names: {kind: %[3]s, plural: %[4]s},
			versions: [{name: %[2]s, served: true, storage: true,
			schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`,
			group, version, kindsAndPlurals[i], kindsAndPlurals[i+1]))
		_, err := c.kube.Resource(c.t.Context(),
			parse(c.t, fmt.Sprintf("{apiVersion: %s/%s, kind: %s, metadata: {name: any}}", group, version, kindsAndPlurals[i]))[0])
		require.NoError(c.t, err)
	}
}

// startPrometheus stands in for the Prometheus Operator: it serves its kinds, and configures
// a real Prometheus from the chart's ServiceMonitor and PrometheusRule.
func (c *cluster) startPrometheus() prometheus {
	c.t.Helper()
	c.installCRDs("monitoring.coreos.com", "v1", "ServiceMonitor", "servicemonitors", "PrometheusRule", "prometheusrules")
	chart := render(c.t, "--set=monitoring.serviceMonitor.enabled=true,monitoring.prometheusRule.enabled=true")
	monitor := decode[serviceMonitor](c.t, chart, "ServiceMonitor/"+name+"-metrics")
	discovery := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		services, err := c.client.CoreV1().Services(namespace).List(r.Context(),
			metav1.ListOptions{LabelSelector: labels.FormatLabels(monitor.Spec.Selector.MatchLabels)})
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadGateway)
			return
		}
		writeJSON(w, c.targets(services.Items, monitor.Spec.Endpoints[0].Port))
	}))
	c.t.Cleanup(discovery.Close)

	rules, err := json.Marshal(decode[prometheusRule](c.t, chart, "PrometheusRule/"+name+"-alerts").Spec)
	require.NoError(c.t, err)
	_, err = c.sandbox.Write("rules.yaml", rules)
	require.NoError(c.t, err)
	config, err := c.sandbox.Write("prometheus.yaml", fmt.Appendf(nil, `
global: {scrape_interval: 2s, evaluation_interval: 2s}
rule_files: [rules.yaml]
scrape_configs: [{job_name: monitor, http_sd_configs: [{url: %q, refresh_interval: 2s}]}]`, discovery.URL))
	require.NoError(c.t, err)
	port, err := c.sandbox.Port()
	require.NoError(c.t, err)
	c.start("prometheus", "--config.file", config, "--storage.tsdb.path", filepath.Join(c.sandbox.Dir, "tsdb"),
		"--web.listen-address", testbed.Loopback(port))
	return prometheus("http://" + testbed.Loopback(port))
}

// targets returns the Services' Pods as scrape targets, with the labels that the Prometheus Operator adds.
func (c *cluster) targets(services []corev1.Service, portName string) []targetGroup {
	groups := []targetGroup{}
	for _, service := range services {
		for _, port := range service.Spec.Ports {
			for _, pod := range c.kubelet.running(service.Spec.Selector) {
				if port.Name == portName {
					groups = append(groups, targetGroup{
						[]string{pod.address(port.TargetPort)},
						map[string]string{"namespace": namespace, "job": service.Name, "pod": pod.Name},
					})
				}
			}
		}
	}
	return groups
}

func writeJSON[Body any](w http.ResponseWriter, body Body) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(body)
}

type sample struct {
	Metric map[string]string
	// Value holds a time, and a number.
	Value [2]json.Number
}

func (s sample) number() float64 {
	number, _ := s.Value[1].Float64()
	return number
}

// query fails when there is no data.
func (p prometheus) query(expression string) ([]sample, error) {
	body, err := get[struct{ Data struct{ Result []sample } }](http.DefaultClient,
		string(p)+"/api/v1/query?query="+url.QueryEscape(expression), "")
	if err == nil && len(body.Data.Result) == 0 {
		err = fmt.Errorf("there is no data for %s", expression)
	}
	return body.Data.Result, err
}

// awaitData waits until an expression has data.
func (c *cluster) awaitData(p prometheus, expression string) (samples []sample) {
	c.t.Helper()
	c.eventually(func() (err error) {
		samples, err = p.query(expression)
		return err
	})
	return samples
}
