package e2e

import (
	"encoding/json"
	"io"
	"mime"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/audit/preview"
	"github.com/shardkeeper/shardkeeper/test/testbed/remote"
)

// apiCall is a request, and its expected status code.
type apiCall struct {
	target            string
	code              int
	mediaType, posted string
}

// requireDescribed makes the request, checks the response against the OpenAPI document, and returns the document's path for it.
func (m *member) requireDescribed(document *openapi3.T, e apiCall) string {
	t := m.t
	method := http.MethodGet
	if e.posted != "" {
		method = http.MethodPost
	}
	request, err := http.NewRequestWithContext(t.Context(), method, m.url+e.target, strings.NewReader(e.posted))
	require.NoError(t, err)
	request.Header.Set("Content-Type", e.mediaType)
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	require.Equal(t, e.code, response.StatusCode, "%s: %s", e.target, body)

	path := request.URL.Path
	if strings.HasPrefix(path, api.ConstraintsPath) {
		path = api.ConstraintsPath + "{kind}/{name}"
	}
	described := document.Paths.Value(path).GetOperation(method).Responses.Status(e.code)
	require.NotNil(t, described, "%s: %d", e.target, e.code)
	mediaType, _, _ := mime.ParseMediaType(response.Header.Get("Content-Type"))
	require.Contains(t, described.Value.Content, mediaType, e.target)
	for decoder := json.NewDecoder(strings.NewReader(string(body))); strings.HasSuffix(mediaType, "json") && decoder.More(); {
		var value any
		require.NoError(t, decoder.Decode(&value))
		require.NoError(t, described.Value.Content[mediaType].Schema.Value.VisitJSON(value), e.target)
	}
	return path
}

func TestEachAnswerOfARealPoolFitsTheOpenAPIDocument(t *testing.T) {
	env := newEnvironment(t)
	env.apply(configMap("default/cm", bad))
	leader, workers := env.pool(1, env.opa("").flag(), "--replicate=v1/configmaps", "--pod-security=restricted",
		env.policies(marked(onConfigMaps), exemption("spare", "namespaces: [spare]", time.Now().Add(time.Hour)),
			template("Broken", "not Rego"), constraint("Broken", "broken", onPods)))
	leader.expectGap("its template is broken", "marked default/cm")
	env.apply(configMap("default/new", bad))
	leader.expectGap("its template is broken", "marked default/cm", "marked default/new")
	leader.awaitRoute(api.TrendPath, http.StatusOK, `"deny":2`)
	terminate(workers...)
	env.worker("w2")
	leader.awaitRoute(api.ShardsPath, http.StatusOK, `"from":"w1"`)
	leader.awaitRoute(api.ConstraintsPath+"Marked/marked", http.StatusOK, `"cost":{`)
	text, err := remote.URL(leader.url).GetOK(api.OpenAPIPath)
	require.NoError(t, err)
	document, err := openapi3.NewLoader().LoadFromData([]byte(text))
	require.NoError(t, err)

	const yaml = "application/yaml"
	edited := withSpec(constraint("Marked", "marked", onConfigMaps), "enforcementAction: warn")
	served := map[string]bool{}
	for _, e := range []apiCall{
		{target: api.StatusPath}, {target: api.ViolationsPath + "?limit=1"}, {target: api.SearchPath + "?search=marked"},
		{target: api.SearchPath + "?search=absent"},
		{target: api.ExportPath}, {target: api.ExportPath + "?format=jsonl"}, {target: api.ExportPath + "?format=csv"},
		{target: api.HistoryPath}, {target: api.TrendPath}, {target: api.ShardsPath}, {target: api.OpenAPIPath},
		{target: api.PodSecurityPath}, {target: api.PrioritiesPath}, {target: api.ExemptionsPath},
		{target: api.ConstraintsPath + "Marked/marked"}, {target: api.ConstraintsPath + "Broken/broken"},
		{target: api.PreviewPath, mediaType: yaml, posted: edited},
	} {
		e.code = http.StatusOK
		served[leader.requireDescribed(document, e)] = true
	}
	require.Len(t, served, document.Paths.Len())

	for _, e := range []apiCall{
		{target: api.SearchPath + "?limit=0", code: http.StatusBadRequest},
		{target: api.ConstraintsPath + "Marked/absent", code: http.StatusNotFound},
		{api.PreviewPath + "?timeout=1h", http.StatusBadRequest, yaml, edited},
		{api.PreviewPath, http.StatusBadRequest, yaml, configMap("default/cm", bad)},
		{api.PreviewPath, http.StatusBadRequest, "application/json", `{"documents": [{}]}`},
		{api.PreviewPath, http.StatusUnsupportedMediaType, "text/plain", edited},
		{api.PreviewPath, http.StatusRequestEntityTooLarge, yaml, strings.Repeat("#", preview.MaxRequestBytes+1)},
	} {
		leader.requireDescribed(document, e)
	}

	env.redis.Kill()
	unready := env.coordinator("c2")
	guarded := env.coordinator("c3", "--grant=api=token-file:"+env.file("tokens", "s3cret"))
	for path, item := range document.Paths.Map() {
		e := apiCall{target: path, code: http.StatusUnauthorized}
		if item.Post != nil {
			e.mediaType = yaml
			e.posted = edited
		}
		guarded.requireDescribed(document, e)
		e.code = http.StatusServiceUnavailable
		if path == api.StatusPath || path == api.TrendPath || path == api.OpenAPIPath {
			e.code = http.StatusOK
		}
		unready.requireDescribed(document, e)
	}
}
