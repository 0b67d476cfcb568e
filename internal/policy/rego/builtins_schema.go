package rego

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/topdown"
	"github.com/open-policy-agent/opa/v1/util"
)

// remoteSchemaError is how OPA's JSON Schema library reports a host that is not allowed.
const remoteSchemaError = "remote reference loading disabled"

// refuseOutsideSchemas keeps a JSON Schema from loading another. OPA's loader opens file URLs whatever
// the capabilities say. Remote schemas are refused even with AllowNetwork, since they can name files.
func refuseOutsideSchemas(builtin *ast.Builtin, call topdown.BuiltinFunc) topdown.BuiltinFunc {
	fileURL := regexp.MustCompile(`(?i)^([^#]*/)?file(:|%3a)`)
	position := builtin.Decl.Arity() - 1
	remote := refuse(builtin, "a schema cannot refer to a remote one; put that in the schema or the parameters")
	return func(bctx topdown.BuiltinContext, operands []*ast.Term, next func(*ast.Term) error) error {
		if schema := decodeSchema(operands[position].Value); followsReference(schema) {
			references, ids := stringsAt(schema, "$ref"), stringsAt(schema, "$id", "id")
			rootID, _ := schema["$id"].(string)
			isInternal := !slices.ContainsFunc(references, func(reference string) bool { return !strings.HasPrefix(reference, "#") })
			switch {
			case !slices.ContainsFunc(slices.Concat(references, ids), fileURL.MatchString):
			case isInternal && slices.Equal(ids, []string{rootID}):
				// Only the root's $id names a file. Internal references work without it, so drop it.
				delete(schema, "$id")
				value, err := ast.InterfaceToValue(schema)
				if err != nil {
					return err
				}
				operands = slices.Clone(operands)
				operands[position] = ast.NewTerm(value)
			default:
				return refuse(builtin, "a schema cannot refer to a file")
			}
		}

		bctx.Capabilities = &ast.Capabilities{AllowNet: noHosts()}
		var result *ast.Term
		err := call(bctx, operands, func(term *ast.Term) error {
			result = term
			return nil
		})
		switch {
		case err != nil && strings.Contains(err.Error(), remoteSchemaError):
			return remote
		case err != nil:
			return err
		case builtin == ast.JSONSchemaVerify && strings.Contains(result.String(), remoteSchemaError):
			return remote
		}
		return next(result)
	}
}

// decodeSchema reads an operand as OPA does. It returns nil unless that is an object, since nothing else has references.
func decodeSchema(operand ast.Value) map[string]any {
	var decoded any
	if text, isText := operand.(ast.String); !isText {
		decoded, _ = ast.JSON(operand)
	} else if json.Valid([]byte(text)) {
		_ = util.UnmarshalJSON([]byte(text), &decoded)
	}
	schema, _ := decoded.(map[string]any)
	return schema
}

// followsReference reports whether a schema has a $ref outside its literal values. If it has,
// callers must also check any $ref inside those values, since a reference can point into them.
func followsReference(node any) bool {
	if items, isList := node.([]any); isList {
		return slices.ContainsFunc(items, followsReference)
	}
	fields, _ := node.(map[string]any)
	for keyword, value := range fields {
		named, isObject := value.(map[string]any)
		switch keyword {
		case "$ref":
			return true
		case "const", "enum", "default", "examples":
			continue
		case "properties", "patternProperties", "dependencies", "definitions":
			if isObject {
				value = slices.Collect(maps.Values(named))
			}
		}
		if followsReference(value) {
			return true
		}
	}
	return false
}

// stringsAt returns the strings under these keys, at any depth.
func stringsAt(node any, keys ...string) (found []string) {
	switch node := node.(type) {
	case []any:
		for _, item := range node {
			found = append(found, stringsAt(item, keys...)...)
		}
	case map[string]any:
		for key, value := range node {
			if text, isText := value.(string); isText && slices.Contains(keys, key) {
				found = append(found, text)
			}
			found = append(found, stringsAt(value, keys...)...)
		}
	}
	return found
}
