package charts

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"time"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

type list[Item any] struct {
	metav1.TypeMeta
	Items []Item `json:"items"`
}

// aggregate serves one namespaced resource through an APIService. items gets the request's label selector.
func aggregate[Item any](c *cluster, group, plural, kind string, items func(labels.Set) ([]Item, error)) {
	c.t.Helper()
	version := group + "/v1beta1"
	mux := http.NewServeMux()
	mux.HandleFunc("/apis/"+version, func(w http.ResponseWriter, _ *http.Request) {
		writeJSON(w, metav1.APIResourceList{
			TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "APIResourceList"}, GroupVersion: version,
			APIResources: []metav1.APIResource{{Name: plural, Kind: kind, Namespaced: true, Verbs: []string{"get"}}},
		})
	})
	mux.HandleFunc("/apis/"+version+"/namespaces/"+namespace+"/"+plural, func(w http.ResponseWriter, r *http.Request) {
		body := list[Item]{TypeMeta: metav1.TypeMeta{APIVersion: version, Kind: kind + "List"}}
		selector, err := labels.ConvertSelectorToLabelsMap(r.FormValue("labelSelector"))
		if err == nil {
			body.Items, err = items(selector)
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		writeJSON(w, body)
	})
	server := httptest.NewTLSServer(mux)
	c.t.Cleanup(server.Close)
	c.apply(fmt.Sprintf(`{apiVersion: v1, kind: Service, metadata: {namespace: default, name: metrics},
  spec: {type: ExternalName, externalName: localhost}}
---
{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1beta1.%[1]s}, spec: {group: %[1]s, version: v1beta1,
  insecureSkipTLSVerify: true, groupPriorityMinimum: 100, versionPriority: 100,
  service: {namespace: default, name: metrics, port: %[2]d}}}`,
		group, server.Listener.Addr().(*net.TCPAddr).Port))
	c.eventually(func() error {
		_, err := c.client.Discovery().ServerResourcesForGroupVersion(version)
		return err
	})
}

type externalMetric struct {
	Name      string      `json:"metricName"`
	Timestamp metav1.Time `json:"timestamp"`
	Value     string      `json:"value"`
}

// startAdapter stands in for prometheus-adapter, using the rule in configs/prometheus-adapter.yaml.
func (c *cluster) startAdapter(p prometheus) {
	c.t.Helper()
	var config struct {
		Rules struct {
			External []struct {
				Series string `yaml:"seriesQuery"`
				Query  string `yaml:"metricsQuery"`
			}
		}
	}
	require.NoError(c.t, yaml.Unmarshal([]byte(readText(c.t, inCheckout("configs", "prometheus-adapter.yaml"))), &config))
	rule := config.Rules.External[0]
	aggregate(c, "external.metrics.k8s.io", rule.Series, "ExternalMetricValue",
		func(selector labels.Set) (items []externalMetric, err error) {
			matchers := fmt.Sprintf("namespace=%q", namespace)
			for label, value := range selector {
				matchers += fmt.Sprintf(",%s=%q", label, value)
			}
			samples, err := p.query(strings.NewReplacer("<<.Series>>", rule.Series, "<<.LabelMatchers>>", matchers).Replace(rule.Query))
			for _, s := range samples {
				items = append(items, externalMetric{rule.Series, metav1.Now(), fmt.Sprintf("%.0fm", 1000*s.number())})
			}
			return items, err
		})
}

type podMetrics struct {
	Metadata   metav1.ObjectMeta  `json:"metadata"`
	Timestamp  metav1.Time        `json:"timestamp"`
	Window     metav1.Duration    `json:"window"`
	Containers []containerMetrics `json:"containers"`
	// cpu is what the process had used at Timestamp.
	cpu time.Duration
}

type containerMetrics struct {
	Name  string              `json:"name"`
	Usage corev1.ResourceList `json:"usage"`
}

// startMetricsServer stands in for metrics-server, with the CPU that the processes really use.
func (c *cluster) startMetricsServer(resolution time.Duration) {
	c.t.Helper()
	var mu sync.Mutex
	latest := map[*container]podMetrics{}
	aggregate(c, "metrics.k8s.io", "pods", "PodMetrics", func(selector labels.Set) (items []podMetrics, err error) {
		mu.Lock()
		defer mu.Unlock()
		for _, pod := range c.kubelet.running(selector) {
			last, known := latest[pod]
			if !known {
				last.Timestamp.Time = pod.started
			}
			if window := time.Since(last.Timestamp.Time); window >= resolution {
				used, err := pod.Usage()
				if err != nil {
					return nil, err
				}
				cores := resource.NewMilliQuantity(int64(1000*(used.CPU-last.cpu)/window), resource.DecimalSI)
				latest[pod] = podMetrics{
					Metadata:  metav1.ObjectMeta{Namespace: namespace, Name: pod.Name, Labels: pod.labels},
					Timestamp: metav1.Now(), Window: metav1.Duration{Duration: window},
					Containers: []containerMetrics{{pod.spec.Name, corev1.ResourceList{corev1.ResourceCPU: *cores}}}, cpu: used.CPU,
				}
				known = true
			}
			if known {
				items = append(items, latest[pod])
			}
		}
		return items, nil
	})
}
