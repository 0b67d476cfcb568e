package replication

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/shardkeeper/shardkeeper/internal/kube/writer"
	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// ConfigMap is one whose keys are policies or data. It must not be changed.
type ConfigMap struct {
	object.Key
	Role pool.Role
	// Digest covers the keys and their texts.
	Digest object.Digest
	// LoadErrors is set only for data. A policy's error is in its Policy.
	LoadErrors []LoadError

	// observed is the StatusAnnotation as the cluster has it.
	observed writer.Observed
	texts    map[string]string
	// doc holds a data ConfigMap's values, and lastGood the texts that they were parsed from, by key.
	doc      *Document
	lastGood map[string]string
}

// newConfigMap decodes a ConfigMap. A broken data key keeps its value from the previous version or, if that is
// nil, from the texts that were saved in the ledger.
func newConfigMap(role pool.Role, raw object.Raw, previous *ConfigMap, saved map[string]string) (*ConfigMap, error) {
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
	case previous == nil:
		c.parseData(func(key string) string { return saved[lastGoodName(role, c.KeyID(key))] })
	case previous.Digest == c.Digest:
		c.doc, c.lastGood, c.LoadErrors = previous.doc, previous.lastGood, previous.LoadErrors
	default:
		c.parseData(func(key string) string { return previous.lastGood[key] })
	}
	return c, nil
}

// Keys returns the keys in order.
func (c *ConfigMap) Keys() []string { return slices.Sorted(maps.Keys(c.texts)) }

// Text returns the text of a key, without any byte order mark.
func (c *ConfigMap) Text(key string) string { return strings.TrimPrefix(c.texts[key], "\uFEFF") }

// KeyID returns NAMESPACE/NAME/KEY. For a policy, that is its ID in OPA.
func (c *ConfigMap) KeyID(key string) string { return c.Namespace + "/" + c.Name + "/" + key }

// DocumentID is the ID of a data ConfigMap's Document.
func (c *ConfigMap) DocumentID() string { return c.doc.ID }

// IsIn reports whether a Content has the values of a data ConfigMap.
func (c *ConfigMap) IsIn(content *Content) bool {
	held := content.Documents[c.doc.ID]
	return c.doc.Empty() || (held != nil && held.digest == c.doc.digest)
}

func (c *ConfigMap) parseData(lastGood func(key string) string) {
	var values []object.Raw
	c.lastGood = map[string]string{}
	for _, key := range c.Keys() {
		text := c.Text(key)
		value, loadErr := parseValue(key, text)
		if loadErr != nil {
			c.LoadErrors = append(c.LoadErrors, *loadErr)
			text = lastGood(key)
			if value, loadErr = parseValue(key, text); loadErr != nil || text == "" {
				continue
			}
		}
		values = append(values, object.NewRaw(object.Key{Name: key}, value))
		c.lastGood[key] = text
	}
	c.doc = newDocument(pool.RoleData, []string{c.Namespace, c.Name}, new(Tree).With(values))
}

// parseValue converts the text of a data key to JSON. Text that is JSON already is only compacted, so that its
// numbers keep every digit. A key named *.json must be JSON: YAML would read most mistakes in it as a string.
func parseValue(key, text string) ([]byte, *LoadError) {
	errorAt := func(line int, err error) *LoadError {
		return &LoadError{Key: key, Line: line, Code: InvalidParameter, Message: err.Error()}
	}
	source := []byte(text)
	var compact bytes.Buffer
	err := json.Compact(&compact, source)
	switch {
	case err == nil && jsonDepth(compact.Bytes()) > manifest.MaxDepth:
		// OPA would reject the whole request, and so the other keys too.
		return nil, errorAt(1, fmt.Errorf("the value is nested deeper than the limit of %d levels", manifest.MaxDepth))
	case err == nil:
		return compact.Bytes(), nil
	case strings.HasSuffix(strings.ToLower(key), ".json"):
		line := 1
		if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(source, new(json.RawMessage))); ok {
			line += bytes.Count(source[:max(syntax.Offset-1, 0)], []byte("\n"))
		}
		return nil, errorAt(line, fmt.Errorf("invalid JSON: %w", err))
	}
	value, failure := manifest.ParseValue(key, source)
	if failure != nil {
		return nil, errorAt(failure.Line, failure.Err)
	}
	encoded, err := json.Marshal(value)
	if err != nil {
		return nil, errorAt(1, err)
	}
	return encoded, nil
}

// jsonDepth returns how deeply valid JSON is nested.
func jsonDepth(text []byte) (deepest int) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	// Without this, a number that overflows a float64 would end the scan.
	decoder.UseNumber()
	for depth := 0; ; {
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
