package policy_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/policy"
)

// valueOf returns what an expression comes to, or its error.
func valueOf(t *testing.T, expression string, adjust ...func(*policy.Options)) string {
	t.Helper()
	c := constraint(t, policies(rego(`violation[{"msg": sprintf("%v", [x])}] { x := `+expression+` }`), "", ""), adjust...)
	return strings.Join(messages(evaluate(t, c, pod)), "\n")
}

func TestNoPolicyReadsAFileTheEnvironmentOrTheNetwork(t *testing.T) {
	const secret = "s3cret"
	dir := filepath.ToSlash(t.TempDir())
	require.NoError(t, os.WriteFile(dir+"/schema.json", []byte(`{"const": "`+secret+`"}`), 0o600))
	t.Setenv("POLICY_TEST", secret)
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		requests.Add(1)
		fmt.Fprintf(w, `{"$ref": "file://%s/schema.json"}`, dir)
	}))
	defer server.Close()
	fill := strings.NewReplacer("DIR", dir, "URL", server.URL).Replace

	const file, remote = "a schema cannot refer to a file", "a schema cannot refer to a remote one"
	for schema, want := range map[string]string{
		`{"$ref": "file://DIR/schema.json"}`:                                 file,
		`{"$ref": "FILE://DIR/schema.json"}`:                                 file,
		"`{\"\\u0024ref\": \"file://DIR/schema.json\"}`":                     file,
		`{"$id": "file://DIR/", "allOf": [{"$ref": "schema.json"}]}`:         file,
		`{"not": {"id": "file://DIR/schema.json#a", "not": {"$ref": "#"}}}`:  file,
		`{"properties": {"const": {"$ref": "file://DIR/schema.json"}}}`:      file,
		`{"$ref": "#/enum/0", "enum": [{"$ref": "file://DIR/schema.json"}]}`: file,
		`{"$ref": "URL/schema.json"}`:                                        remote,
	} {
		for _, call := range []string{"json.match_schema({}, %s)", "json.verify_schema(%s)"} {
			require.Regexp(t, "^error: .*"+want, valueOf(t, fill(fmt.Sprintf(call, schema)), withNetwork), schema)
		}
	}
	for _, fields := range []string{
		`"url": "URL", "tls_ca_cert_file": "DIR/schema.json"`, `"url": "URL", "tls_ca_cert_env_variable": "POLICY_TEST"`,
		`"url": "URL", "tls_client_key_file": "DIR/schema.json"`, `"url": "unix://localhost/?socket=DIR/socket"`,
	} {
		require.Regexp(t, "^error: .*is not allowed", valueOf(t, fill(`http.send({"method": "get", `+fields+`})`), withNetwork), fields)
	}
	require.Equal(t, "{}", valueOf(t, "opa.runtime()"))

	for _, code := range []string{
		`http.send({"method": "get", "url": "URL"})`, `net.lookup_ip_addr("localhost")`,
		`count({"method": "get", "url": "URL"}) with count as http.send`,
	} {
		set := compile(t, policies(rego(fill(`violation[{"msg": "x"}] { `+code+` }`)), "", ""))
		require.ErrorIs(t, set.Constraints[0].Err, policy.ErrBrokenTemplate, code)
	}
	for _, reference := range []string{"file://DIR/schema.json", "URL/schema.json"} {
		code := fill("# METADATA\n# schemas:\n# - input: {$ref: '" + reference + "'}\n" +
			`violation[{"msg": "found"}] { rego.metadata.rule(); input.review }`)
		require.Equal(t, []string{"found"}, messages(evaluate(t, constraint(t, policies(rego(code), "", ""), withNetwork), pod)))
	}
	require.Zero(t, requests.Load())
	require.Equal(t, "200", valueOf(t, fill(`http.send({"method": "get", "url": "URL"}).status_code`), withNetwork))
}

func TestGuardedBuiltinsGiveOPAsResults(t *testing.T) {
	const definitions = `"definitions": {"n": {"type": "integer"}}, "properties": {"a": {"$ref": "#/definitions/n"}, "next": {"$ref": "#"}}`
	for expression, want := range map[string]string{
		`json.match_schema({"next": {"a": 1}}, {` + definitions + `})`:                                        "[true, []]",
		`json.match_schema({"next": {"a": "x"}}, {"$id": "file:///s.json", ` + definitions + `})[1][0].field`: "next.a",
		`json.match_schema({"$ref": "file:///a"}, {"const": {"$ref": "file:///a"}})`:                          "[true, []]",
		`json.match_schema({"type": 1}, {"$ref": "http://json-schema.org/draft-07/schema#"})[0]`:              "false",
		`json.verify_schema({"$ref": "#/absent"})[0]`:                                                         "false",
		`rego.parse_module("a.rego", "package a").package.path[1].value`:                                      "a",
		`strings.render_template("{{.a}}", {"a": "b", "list": [1, 2.5, null]})`:                               "b",
		`yaml.unmarshal("a: &x 1\nb: *x")`:                                                                    `{"a": 1, "b": 1}`,
		`graphql.is_valid("{a}", "type Query {a: Int}")`:                                                      "true",
		`graph.reachable_paths({"a": {"b"}, "b": set()}, {"a"})`:                                              `{["a", "b"]}`,
		`regex.globs_match("a.c", "ab.")`:                                                                     "true",
		`bits.lsh(1, 4)`:                                                                                      "16",
		`[time.clock([0, "Local"]), time.clock([0, "Asia/Tokyo"])]`:                                           "[[0, 0, 0], [9, 0, 0]]",
	} {
		require.Equal(t, want, valueOf(t, expression), expression)
	}
}

// Made in this process, each of these calls would end it, or never return.
func TestARunawayBuiltinFailsItsEvaluationAlone(t *testing.T) {
	skipIfShort(t)
	for _, expression := range []string{
		`json.match_schema({}, {"$ref": "#"})`,
		`strings.render_template("{{range 100000000000}}{{end}}", {})`,
		`bits.lsh(1, 4000000000)`,
		`sprintf(concat("", ["%1000000[1]d" | numbers.range(1, 10000)[_]]), [1])`,
		`graph.reachable_paths({n: {n + 1, n + 2} | n := numbers.range(1, 80)[_]}, {1})`,
	} {
		got := valueOf(t, expression, withTimeout(200*time.Millisecond))
		require.Regexp(t, "^error: the evaluation (timed out|was stopped)", got, expression)
	}
}
