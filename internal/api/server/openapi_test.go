package server

import (
	"encoding/json"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/api/auth"
	"github.com/shardkeeper/shardkeeper/internal/audit/preview"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/policy/podsecurity"
	"github.com/shardkeeper/shardkeeper/internal/policy/triage"
)

func (f *fixture) openAPI() *openapi3.T {
	document, err := openapi3.NewLoader().LoadFromData(f.request(http.MethodGet, api.OpenAPIPath).Body.Bytes())
	require.NoError(f.t, err)
	require.NoError(f.t, document.Validate(f.t.Context()))
	return document
}

func TestTheOpenAPIDocumentHasEachRouteWithItsParameters(t *testing.T) {
	f := newFixture(t, ledger.NewEmbedded())
	document := f.openAPI()
	guard := auth.NewGuard(nil, nil)
	guard.LocalPreviews = true
	f.mux = http.NewServeMux()
	f.api.Register(f.mux, guard)
	require.Equal(t, len(f.api.routes()), document.Paths.Len())
	for _, r := range f.api.routes() {
		require.NotNil(t, document.Paths.Value(r.path), r.path)
		var described []string
		for _, parameter := range document.Paths.Value(r.path).Operations()[r.method].Parameters {
			if parameter.Value.In == openapi3.ParameterInQuery {
				described = append(described, parameter.Value.Name)
			}
		}
		var refusal api.ErrorResponse
		_ = json.Unmarshal(f.request(r.method, "http://localhost"+r.path+"?unknown").Body.Bytes(), &refusal)
		_, known, _ := strings.Cut(refusal.Error, "the known ones are ")
		require.ElementsMatch(t, strings.Fields(strings.ReplaceAll(known, ",", "")), described, r.path)
	}
}

func TestTheOpenAPIDocumentHasEachFieldOfEachAnswer(t *testing.T) {
	schemas := newFixture(t, ledger.NewEmbedded()).openAPI().Components.Schemas
	for name, answer := range map[string]reflect.Type{
		"Status":      reflect.TypeFor[api.Status](),
		"Page":        reflect.TypeFor[api.Page](),
		"Matches":     reflect.TypeFor[api.SearchResult](),
		"Event":       reflect.TypeFor[finding.Event](),
		"Trend":       reflect.TypeFor[api.Trend](),
		"Profile":     reflect.TypeFor[api.ConstraintDetail](),
		"ShardMap":    reflect.TypeFor[api.ShardMap](),
		"Preview":     reflect.TypeFor[preview.Result](),
		"PodSecurity": reflect.TypeFor[podsecurity.Readiness](),
		"Priorities":  reflect.TypeFor[api.Priorities](),
		"Exemptions":  reflect.TypeFor[triage.Report](),
		"Failure":     reflect.TypeFor[api.ErrorResponse](),
	} {
		requireDescribes(t, name, schemas[name].Value, answer)
	}
}

func requireDescribes(t *testing.T, path string, schema *openapi3.Schema, value reflect.Type) {
	is := func(name string) { require.True(t, schema.Type.Is(name), "%s is of the type %s", path, name) }
	switch kind := value.Kind(); {
	case value == reflect.TypeFor[json.RawMessage]():
		require.Nil(t, schema.Type, path)
	case value == reflect.TypeFor[time.Time](), kind == reflect.String:
		is("string")
	case value == reflect.TypeFor[finding.Problem]():
		// A Problem encodes itself, so its fields are compared through its JSON.
		subject := finding.Subject{Type: finding.SubjectResource, Group: "g", Version: "v", Kind: "k", Name: "n"}
		encoded, err := json.Marshal(finding.Gap(finding.ReadFailed, subject, "message"))
		require.NoError(t, err)
		var fields map[string]any
		require.NoError(t, json.Unmarshal(encoded, &fields))
		require.NoError(t, schema.VisitJSON(fields), path)
		require.ElementsMatch(t, slices.Collect(maps.Keys(fields)), slices.Collect(maps.Keys(schema.Properties)), path)
		require.ElementsMatch(t, []string{"severity", "subject", "message"}, schema.Required, path)
		requireDescribes(t, path+".about", schema.Properties["about"].Value, reflect.TypeFor[finding.Subject]())
	case kind == reflect.Bool:
		is("boolean")
	case kind == reflect.Float64:
		is("number")
	case kind == reflect.Pointer:
		requireDescribes(t, path, schema, value.Elem())
	case kind == reflect.Slice:
		is("array")
		requireDescribes(t, path+"[]", schema.Items.Value, value.Elem())
	case kind == reflect.Map:
		requireDescribes(t, path+"[]", schema.AdditionalProperties.Schema.Value, value.Elem())
	case kind == reflect.Struct:
		fields, required := jsonFields(value)
		require.ElementsMatch(t, slices.Collect(maps.Keys(fields)), slices.Collect(maps.Keys(schema.Properties)), path)
		require.ElementsMatch(t, required, schema.Required, path)
		for name, field := range fields {
			requireDescribes(t, path+"."+name, schema.Properties[name].Value, field)
		}
	default:
		is("integer")
	}
}

// jsonFields returns the JSON fields of a struct, and the names of those that are never omitted.
func jsonFields(value reflect.Type) (fields map[string]reflect.Type, required []string) {
	fields = map[string]reflect.Type{}
	for field := range value.Fields() {
		switch name, options, _ := strings.Cut(field.Tag.Get("json"), ","); {
		case field.Anonymous && field.Type.Kind() == reflect.Pointer:
			inner, _ := jsonFields(field.Type.Elem())
			maps.Copy(fields, inner)
		case field.Anonymous:
			inner, always := jsonFields(field.Type)
			maps.Copy(fields, inner)
			required = append(required, always...)
		case field.IsExported() && name != "-":
			fields[name] = field.Type
			if options == "" {
				required = append(required, name)
			}
		}
	}
	return fields, required
}
