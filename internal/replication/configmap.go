package replication

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/shardkeeper/shardkeeper/internal/kube/writer"
	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// lastGoodLookup returns the last good text with a name, as an earlier process saved it.
type lastGoodLookup func(name string) string

// lastGoodName starts with the ID of the key's source.
func lastGoodName(role pool.Role, id string) string { return pool.PathID(role) + id }

// newConfigMap takes what it can from the earlier version, which may be nil.
func newConfigMap(role pool.Role, raw object.Raw, earlier *ConfigMap, saved lastGoodLookup) (*ConfigMap, error) {
	var decoded struct {
		Data map[string]string `json:"data"`
	}
	if err := json.Unmarshal(raw.Body, &decoded); err != nil {
		return nil, fmt.Errorf("the ConfigMap %s cannot be decoded: %w", raw.Key, err)
	}
	encoded, _ := json.Marshal(decoded.Data)
	c := &ConfigMap{
		Key: raw.Key, Role: role, Digest: object.Sum(encoded),
		observed: writer.Observe(raw.Body, writer.Annotation(StatusAnnotation)), texts: decoded.Data,
	}
	switch {
	case role != pool.RoleData:
	case earlier == nil:
		c.parseData(func(key string) string { return saved(lastGoodName(role, c.PolicyID(key))) })
	case earlier.Digest == c.Digest:
		c.doc, c.lastGood, c.LoadErrors = earlier.doc, earlier.lastGood, earlier.LoadErrors
	default:
		c.parseData(func(key string) string { return earlier.lastGood[key] })
	}
	return c, nil
}

func (c *ConfigMap) parseData(lastGood func(key string) string) {
	var values []object.Raw
	c.lastGood = map[string]string{}
	for _, key := range c.Keys() {
		text := c.Text(key)
		value, loadErr := parseValue(key, text)
		if loadErr != nil {
			c.LoadErrors, text = append(c.LoadErrors, *loadErr), lastGood(key)
			if value, loadErr = parseValue(key, text); loadErr != nil || text == "" {
				continue
			}
		}
		values, c.lastGood[key] = append(values, object.NewRaw(object.Key{Name: key}, value)), text
	}
	c.doc = newDocument(pool.RoleData, []string{c.Namespace, c.Name}, new(Tree).With(values))
}

// parseValue returns JSON. JSON itself is passed on as it is, so that its numbers keep
// every digit. A key that is named as JSON must be that: YAML would take most mistakes
// in it for a string.
func parseValue(key, text string) ([]byte, *LoadError) {
	loadErr := func(line int, err error) *LoadError {
		return &LoadError{Key: key, Line: line, Code: InvalidParameter, Message: err.Error()}
	}
	source := []byte(text)
	var compact bytes.Buffer
	err := json.Compact(&compact, source)
	switch {
	case err == nil && jsonDepth(compact.Bytes()) > manifest.MaxDepth:
		return nil, loadErr(1, fmt.Errorf("the value is nested deeper than the limit of %d levels", manifest.MaxDepth))
	case err == nil:
		return compact.Bytes(), nil
	case strings.HasSuffix(strings.ToLower(key), ".json"):
		line := 1
		if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(source, new(json.RawMessage))); ok {
			line += bytes.Count(source[:max(syntax.Offset-1, 0)], []byte("\n"))
		}
		return nil, loadErr(line, fmt.Errorf("invalid JSON: %w", err))
	}
	value, failure := manifest.ParseValue(key, source)
	if failure != nil {
		return nil, loadErr(failure.Line, failure.Err)
	}
	encoded, err := json.Marshal(value)
	if err != nil {
		return nil, loadErr(1, err)
	}
	return encoded, nil
}

// jsonDepth is the depth of valid JSON. OPA refuses a whole request that is nested too deeply.
func jsonDepth(text []byte) (deepest int) {
	depth := 0
	for decoder := json.NewDecoder(bytes.NewReader(text)); ; {
		decoder.UseNumber()
		switch token, err := decoder.Token(); {
		case err != nil:
			return deepest
		case token == json.Delim('{') || token == json.Delim('['):
			depth++
			deepest = max(deepest, depth)
		case token == json.Delim('}') || token == json.Delim(']'):
			depth--
		}
	}
}
