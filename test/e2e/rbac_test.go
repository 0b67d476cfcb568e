package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

// tokenOf returns the Kubernetes token of one of the testbed's users.
func (e *environment) tokenOf(user string) string {
	config, err := e.kube.RESTConfig(user)
	require.NoError(e.t, err)
	return config.BearerToken
}

func (m *member) callAs(token, method, target string) (code int, body string) {
	m.t.Helper()
	request, err := http.NewRequestWithContext(m.t.Context(), method, m.url+target, nil)
	require.NoError(m.t, err)
	request.Header.Set("Authorization", "Bearer "+token)
	response, err := http.DefaultClient.Do(request)
	require.NoError(m.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(m.t, err)
	return response.StatusCode, string(text)
}

// awaitAs waits until the answer to a GET has all of some texts.
func (m *member) awaitAs(token, target string, texts ...string) (body string) {
	m.t.Helper()
	testbed.Eventually(m.t, func() error {
		_, body = m.callAs(token, http.MethodGet, target)
		for _, text := range texts {
			if !strings.Contains(body, text) {
				return fmt.Errorf("%s lacks %s: %s", target, text, body)
			}
		}
		return nil
	})
	return body
}

// largestCount returns the largest number in some JSON values, apart from durations.
func largestCount(body string) (largest float64) {
	var visit func(value any)
	visit = func(value any) {
		switch value := value.(type) {
		case float64:
			largest = max(largest, value)
		case []any:
			for _, item := range value {
				visit(item)
			}
		case map[string]any:
			delete(value, "meanSeconds")
			for _, item := range value {
				visit(item)
			}
		}
	}
	for decoder := json.NewDecoder(strings.NewReader(body)); ; {
		var value any
		if decoder.Decode(&value) != nil {
			return largest
		}
		visit(value)
	}
}

// Everything that the team must not see has "hidden" in its name, and counts for more findings than the team has.
func TestEveryRouteShowsATeamOnlyWhatItMayList(t *testing.T) {
	env := newEnvironment(t)
	const privileged, many = "spec: {hostNetwork: true, containers: [{name: main, image: app}]}", 9
	env.apply(namespace("shop", "team: payments"), namespace("hidden", "team: hidden-team, "+bad),
		configMap("shop/cart", bad), configMap("shop/old", bad), objectYAML("v1", "Pod", "hidden/hidden-pod", good, privileged),
		roleFor(testbed.Limited, "shop/reader", allow("list", "", "configmaps, pods, podtemplates, replicationcontrollers")),
		roleFor(testbed.Limited, "shop/workloads", `{apiGroups: [apps, batch], resources: ["*"], verbs: [list]}`),
		roleFor(testbed.Limited, "hidden/getter", allow("get, watch", "", "configmaps")))
	later := time.Now().Add(time.Hour)
	policies := []string{
		marked(`kinds: [{apiGroups: [""], kinds: [ConfigMap, ServiceAccount, Namespace]}], excludedNamespaces: [hidden-too]`),
		exemption("shared", "namespaces: [shop, hidden], name: old", later), exemption("hidden-exemption", "namespaces: [hidden]", later),
	}
	pool := env.run(env.policies(policies...), "--grant=api=rbac", "--owner-key=team", "--pod-security=restricted")
	team, admin := env.tokenOf(testbed.Limited), env.tokenOf(testbed.Admin)
	pool.awaitAs(admin, api.StatusPath, `"complete":true`)
	env.createMany(env.parse(configMap("hidden/hidden", bad))[0], many)
	env.createMany(env.parse(objectYAML("v1", "ServiceAccount", "shop/hidden", bad))[0], many)
	env.apply(configMap("shop/new", bad))
	pool.awaitAs(admin, api.TrendPath, fmt.Sprintf(`"deny":%d`, 2*many+4))
	env.delete(configMap("hidden/hidden-0", bad))
	pool.awaitAs(admin, api.TrendPath, fmt.Sprintf(`"deny":%d`, 2*many+3))
	env.policies(append(policies, template("Broken", "hidden is not Rego"), constraint("Broken", "broken", onPods))...)
	pool.awaitAs(admin, api.StatusPath, "its template is broken")

	_, text := pool.callAs(team, http.MethodGet, api.OpenAPIPath)
	document, err := openapi3.NewLoader().LoadFromData([]byte(text))
	require.NoError(t, err)
	// shows is what each route must have for the team. A new route fails the test until it is listed.
	shows := map[string]string{
		api.StatusPath: `"violations":3,"errors":0,"exempt":1`, api.ViolationsPath: `"name":"cart"`, api.SearchPath: `"total":3`,
		api.ExportPath: `"name":"cart"`, api.HistoryPath: `"name":"new"`, api.TrendPath: `"deny":3`,
		api.PrioritiesPath: `"workloadCount":2`,
		api.ExemptionsPath: `"name":"shared"`, api.ConstraintsPath + "{kind}/{name}": `"failing":3`, api.PodSecurityPath: `"name":"shop"`,
		api.ShardsPath: "only someone who may list everything", api.PreviewPath: "--grant preview",
	}
	require.Len(t, shows, document.Paths.Len()-1)
	for path, item := range document.Paths.Map() {
		for method, operation := range item.Operations() {
			if path == api.OpenAPIPath {
				continue
			}
			target := strings.Replace(path, "{kind}/{name}", "Marked/marked", 1)
			code, body := pool.callAs(team, method, target)
			require.Contains(t, body, shows[path], path)
			require.NotNil(t, operation.Responses.Status(code), path)
			require.Contains(t, body, `"complete":false`, "%s must show the gap", path)
			code, _ = pool.callAs("nobody", method, target)
			require.Equal(t, http.StatusUnauthorized, code, path)
			if _, all := pool.callAs(admin, method, target); method == http.MethodGet {
				require.True(t, strings.Contains(all, "hidden") || largestCount(all) > 3, "%s has nothing to hide: %s", path, all)
			}
			for _, query := range queriesFor(operation) {
				_, body := pool.callAs(team, method, target+"?"+query)
				// An answer may repeat the namespace that the query names.
				body = strings.ReplaceAll(body, `"subject":"hidden","about":{"type":"argument","name":"hidden"},`, "")
				require.NotContains(t, body, "hidden", "%s?%s", path, query)
				require.LessOrEqual(t, largestCount(body), 3.0, "%s?%s: %s", path, query, body)
			}
		}
	}

	t.Log("the metrics have the cluster's totals")
	for token, want := range map[string]int{"nobody": http.StatusUnauthorized, team: http.StatusForbidden, admin: http.StatusOK} {
		code, body := pool.callAs(token, http.MethodGet, "/metrics")
		require.Equal(t, want, code)
		require.Equal(t, token == admin, strings.Contains(body, "hidden-team"))
	}

	t.Log("a namespace that may not be listed is a gap, whether or not it exists")
	env.policies(policies...)
	pool.awaitAs(team, api.SearchPath+"?namespace=shop", `"complete":true`, `"total":3`, "may not list these kinds there: ServiceAccount")
	existing := pool.awaitAs(team, api.SearchPath+"?namespace=hidden", `"complete":false`, `"code":"Forbidden"`)
	absent := pool.awaitAs(team, api.SearchPath+"?namespace=absent", `"complete":false`)
	require.Equal(t, strings.ReplaceAll(existing, "hidden", "absent"), absent)

	t.Log("a new permission shows more")
	env.apply(grant(allow("list", "", "serviceaccounts")))
	pool.awaitAs(team, api.SearchPath, fmt.Sprintf(`"total":%d`, 3+many))
	require.NotContains(t, pool.Log(), team)
}

// queriesFor returns the empty query, and one for each of an operation's parameters that might reach what is hidden.
func queriesFor(operation *openapi3.Operation) []string {
	values := map[string][]string{
		"namespace": {"hidden", "shop"}, "kind": {"ServiceAccount", "Namespace"}, "search": {"hidden"}, "owner": {"hidden-team"},
		"exemption": {"hidden-exemption", "shared"}, "exempt": {"true"}, "namespaceSelector": {"team%3Dhidden-team"}, "scope": {"Cluster"},
		"sort": {"owner", "age"}, "format": {"csv", "jsonl"}, "groupBy": api.TrendGroups(), "tail": {"5"}, "limit": {"1"},
		"workload": {"Pod/hidden-pod"}, "constraint": {"PodSecurity"},
	}
	queries := []string{""}
	for _, parameter := range operation.Parameters {
		for _, value := range values[parameter.Value.Name] {
			queries = append(queries, parameter.Value.Name+"="+value)
		}
	}
	return queries
}
