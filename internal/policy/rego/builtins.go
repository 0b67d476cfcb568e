package rego

import (
	"fmt"
	"slices"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/topdown"
)

// allowedBuiltins read no file, environment variable or network address, once Init has guarded them.
// Read the source of a new builtin before adding it. These look as if they do, but are safe:
//   - opa.runtime is empty, and print and trace go nowhere, since evaluations set none of them up;
//   - providers.aws.sign_req signs with the credentials that it is given, and sends nothing;
//   - crypto.x509 verifies against the roots that it is given, never the system's;
//   - time reads the time zone database, by names that cannot leave it.
const allowedBuiltins = `
	abs all and any array.concat array.flatten array.reverse array.slice assign base64.decode base64.encode base64.is_valid
	base64url.decode base64url.encode base64url.encode_no_pad bits.and bits.lsh bits.negate bits.or bits.rsh bits.xor cast_array
	cast_boolean cast_null cast_object cast_set cast_string ceil concat contains count crypto.hmac.equal crypto.hmac.md5
	crypto.hmac.sha1 crypto.hmac.sha256 crypto.hmac.sha512 crypto.md5 crypto.parse_private_keys crypto.sha1 crypto.sha256
	crypto.x509.parse_and_verify_certificates crypto.x509.parse_and_verify_certificates_with_options
	crypto.x509.parse_certificate_request crypto.x509.parse_certificates crypto.x509.parse_keypair crypto.x509.parse_rsa_private_key
	div endswith eq equal floor format_int glob.match glob.quote_meta graph.reachable graph.reachable_paths graphql.is_valid
	graphql.parse graphql.parse_and_verify graphql.parse_query graphql.parse_schema graphql.schema_is_valid gt gte hex.decode
	hex.encode indexof indexof_n internal.member_2 internal.member_3 internal.print internal.template_string internal.test_case
	intersection io.jwt.decode io.jwt.decode_verify io.jwt.encode_sign io.jwt.encode_sign_raw io.jwt.verify_eddsa io.jwt.verify_es256
	io.jwt.verify_es384 io.jwt.verify_es512 io.jwt.verify_hs256 io.jwt.verify_hs384 io.jwt.verify_hs512 io.jwt.verify_ps256
	io.jwt.verify_ps384 io.jwt.verify_ps512 io.jwt.verify_rs256 io.jwt.verify_rs384 io.jwt.verify_rs512 is_array is_boolean is_null
	is_number is_object is_set is_string json.filter json.is_valid json.marshal json.marshal_with_options json.match_schema
	json.patch json.remove json.unmarshal json.verify_schema lower lt lte max min minus mul neq net.cidr_contains
	net.cidr_contains_matches net.cidr_expand net.cidr_intersects net.cidr_is_valid net.cidr_merge net.cidr_overlap numbers.range
	numbers.range_step object.filter object.get object.keys object.remove object.subset object.union object.union_n opa.runtime or
	plus print product providers.aws.sign_req rand.intn re_match regex.find_all_string_submatch_n regex.find_n regex.globs_match
	regex.is_valid regex.match regex.replace regex.split regex.template_match rego.metadata.chain rego.metadata.rule
	rego.parse_module rem replace round semver.compare semver.is_valid set_diff sort split sprintf startswith
	strings.any_prefix_match strings.any_suffix_match strings.count strings.render_template strings.replace_n strings.reverse
	strings.split_n substring sum time.add_date time.clock time.date time.diff time.format time.now_ns time.parse_duration_ns
	time.parse_ns time.parse_rfc3339_ns time.weekday to_number trace trim trim_left trim_prefix trim_right trim_space trim_suffix
	type_name union units.parse units.parse_bytes upper uri.is_valid uri.parse urlquery.decode urlquery.decode_object urlquery.encode
	urlquery.encode_object uuid.parse uuid.rfc4122 walk yaml.is_valid yaml.marshal yaml.unmarshal`

// reachesNetwork names the builtins that Options.AllowNetwork adds.
func reachesNetwork(builtin string) bool {
	return builtin == ast.HTTPSend.Name || builtin == ast.NetLookupIPAddr.Name
}

func capabilities(allowNetwork bool) *ast.Capabilities {
	allowed, names := ast.CapabilitiesForThisVersion(ast.CapabilitiesRegoVersion(ast.RegoV0)), strings.Fields(allowedBuiltins)
	allowed.Builtins = slices.DeleteFunc(slices.Clone(allowed.Builtins), func(b *ast.Builtin) bool {
		_, listed := slices.BinarySearch(names, b.Name)
		return !listed && (!allowNetwork || !reachesNetwork(b.Name))
	})
	if !allowNetwork {
		allowed.AllowNet = noHosts()
	}
	return allowed
}

// noHosts must not return nil, which to OPA means all hosts.
func noHosts() []string { return []string{} }

// guard wraps the implementation of a builtin.
type guard func(*ast.Builtin, topdown.BuiltinFunc) topdown.BuiltinFunc

// Init must be called once, from an init function, because it changes OPA's global table of builtins.
// In a child process that was started to try builtin calls, it never returns.
func Init() {
	// The child needs OPA's own builtins, so it comes before the guards.
	callJob().ServeIfChild()
	// The last guard to be added runs first.
	add := func(wrap guard, builtins ...*ast.Builtin) {
		for _, builtin := range builtins {
			topdown.RegisterBuiltinFunc(builtin.Name, wrap(builtin, topdown.GetBuiltin(builtin.Name)))
		}
	}
	for builtin, isRisky := range riskyCalls() {
		// The guard needs the context, which OPA otherwise leaves out.
		builtin.CanSkipBctx = false
		add(tryInChildFirst(isRisky), builtin)
	}
	add(refuseOutsideSchemas, ast.JSONMatchSchema, ast.JSONSchemaVerify)
	add(refuseLocalResources, ast.HTTPSend)
	add(limitOperands,
		ast.Sprintf, ast.Concat, ast.JSONMarshal, ast.JSONMarshalWithOptions, ast.YAMLMarshal, ast.URLQueryEncodeObject,
		ast.InternalTemplateString, ast.JSONMatchSchema, ast.JSONSchemaVerify, ast.HTTPSend, ast.JWTEncodeSign,
		ast.ProvidersAWSSignReqObj)
}

// refuse fails the evaluation. An ordinary error would leave the call undefined, and the object might then pass.
func refuse(builtin *ast.Builtin, format string, args ...any) error {
	return topdown.Halt{Err: fmt.Errorf("%s: %s", builtin.Name, fmt.Sprintf(format, args...))}
}

// allowedRequestFields are the fields of http.send, except those that name a file or an environment variable.
const allowedRequestFields = `
	body cache cache_ignored_headers caching_mode enable_redirect force_cache force_cache_duration_seconds force_json_decode
	force_yaml_decode headers max_retry_attempts method raise_error raw_body timeout tls_ca_cert tls_client_cert tls_client_key
	tls_insecure_skip_verify tls_server_name tls_use_system_certs url`

// refuseLocalResources keeps http.send away from files, environment variables and Unix sockets.
func refuseLocalResources(builtin *ast.Builtin, call topdown.BuiltinFunc) topdown.BuiltinFunc {
	allowed := strings.Fields(allowedRequestFields)
	return func(bctx topdown.BuiltinContext, operands []*ast.Term, next func(*ast.Term) error) error {
		request, isObject := operands[0].Value.(ast.Object)
		if !isObject {
			return call(bctx, operands, next)
		}
		for _, key := range request.Keys() {
			name, _ := key.Value.(ast.String)
			if !slices.Contains(allowed, string(name)) {
				return refuse(builtin, "the field %v is not allowed: a policy reads no file or environment variable", key)
			}
			// OPA trims quotes from the address.
			text, _ := request.Get(key).Value.(ast.String)
			if name == "url" && strings.HasPrefix(strings.ToLower(strings.Trim(string(text), `"`)), "unix:") {
				return refuse(builtin, "a Unix socket is not allowed")
			}
		}
		return call(bctx, operands, next)
	}
}
