package manifest

import (
	"errors"
	"fmt"
	"math"

	"go.yaml.in/yaml/v3"
)

// maxAliasBytes bounds what aliases may add to a document.
const maxAliasBytes = 4 << 20

var errAliases = fmt.Errorf("aliases add more than the limit of %d MiB to the document", maxAliasBytes>>20)

// converter turns YAML nodes into the JSON values that kubectl would send.
type converter struct {
	offset int // lines before the document
	line   int // of the current node, for errors
	budget int // bytes that the expanded document may still take
}

func (c *converter) value(node *yaml.Node, depth int) (any, error) {
	c.line = c.offset + node.Line
	c.budget -= max(len(node.Value), 1)
	if c.budget < 0 {
		return nil, errAliases
	}
	switch {
	case node.Kind == yaml.ScalarNode:
		return scalar(node)
	case depth > MaxDepth:
		return nil, errTooDeep
	case node.Kind == yaml.AliasNode:
		return c.value(node.Alias, depth)
	case node.Kind == yaml.MappingNode:
		return c.mapping(node, depth)
	}
	items := make([]any, len(node.Content))
	for i, item := range node.Content {
		var err error
		if items[i], err = c.value(item, depth+1); err != nil {
			return nil, err
		}
	}
	return items, nil
}

func (c *converter) mapping(node *yaml.Node, depth int) (map[string]any, error) {
	fields := make(map[string]any, len(node.Content)/2)
	var merged []any
	for i := 0; i < len(node.Content); i += 2 {
		value, err := c.value(node.Content[i+1], depth+1)
		if err != nil {
			return nil, err
		}
		if node.Content[i].ShortTag() == "!!merge" {
			if several, ok := value.([]any); ok {
				merged = append(merged, several...)
			} else {
				merged = append(merged, value)
			}
			continue
		}
		key, err := c.key(node.Content[i], depth+1)
		if err != nil {
			return nil, err
		}
		// Two documents with no marker between them look like this, and taking
		// the later values would silently drop the first one.
		if _, repeated := fields[key]; repeated {
			return nil, fmt.Errorf("the key %q appears twice in one map; if a new object starts here, put --- before it", key)
		}
		fields[key] = value
	}
	for _, source := range merged {
		defaults, ok := source.(map[string]any)
		if !ok {
			return nil, errors.New("only maps can be merged with <<")
		}
		for key, value := range defaults {
			if _, set := fields[key]; !set {
				fields[key] = value
			}
		}
	}
	return fields, nil
}

func (c *converter) key(node *yaml.Node, depth int) (string, error) {
	key, err := c.value(node, depth)
	if err != nil {
		return "", err
	}
	switch key.(type) {
	case string, bool, int64, float64:
		return fmt.Sprint(key), nil
	}
	return "", errors.New("a key must be text; if this is a template, render it first")
}

// scalar follows kubectl, which reads YAML 1.1: a bare yes is true, and a date is text.
func scalar(node *yaml.Node) (any, error) {
	if node.Style == 0 {
		switch node.Value {
		case "y", "Y", "yes", "Yes", "YES", "on", "On", "ON":
			return true, nil
		case "n", "N", "no", "No", "NO", "off", "Off", "OFF":
			return false, nil
		}
	}
	if tag := node.ShortTag(); tag == "!!str" || tag == "!!timestamp" {
		return node.Value, nil
	}
	var value any
	if err := node.Decode(&value); err != nil {
		return nil, err
	}
	switch number := value.(type) {
	case int:
		return int64(number), nil
	case uint64:
		return float64(number), nil
	case float64:
		if math.IsInf(number, 0) || math.IsNaN(number) {
			return nil, fmt.Errorf("%s is not a number that JSON can hold; put it in quotes", node.Value)
		}
		if number == math.Trunc(number) && math.Abs(number) < math.MaxInt64 {
			return int64(number), nil
		}
	}
	return value, nil
}
