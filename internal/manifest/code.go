package manifest

import (
	"fmt"
	"slices"

	"go.yaml.in/yaml/v3"
)

// CodeLines says where a policy's Rego and CEL are in its file, so that a message can point there.
// Its keys are fields, like spec.targets[0].rego.
type CodeLines map[string]CodeLine

// CodeLine is where one piece of code starts.
type CodeLine struct {
	Line int `json:"line"`
	// Verbatim means that each line of the code is one line of the file, as in a block that starts with |.
	Verbatim bool `json:"verbatim,omitempty"`
}

// addCodeLines takes the objects of one YAML document, which has offset lines before it.
func addCodeLines(documents []Document, root *yaml.Node, offset int) {
	nodes := itemNodes(root)
	if nodes == nil {
		nodes = []*yaml.Node{root}
	}
	// An item that was rejected, or was a List itself, would put the rest out of step.
	for i := 0; len(nodes) == len(documents) && i < len(nodes); i++ {
		if kind := documents[i].Object.GetKind(); kind == "ConstraintTemplate" || kind == "ValidatingAdmissionPolicy" {
			lines := CodeLines{}
			lines.add(nodes[i], "", false, offset)
			documents[i].Code = &lines
		}
	}
}

func (lines CodeLines) add(node *yaml.Node, field string, isCode bool, offset int) {
	switch {
	case node.Kind == yaml.MappingNode:
		for i := 0; i < len(node.Content); i += 2 {
			name := node.Content[i].Value
			isCode := slices.Contains([]string{"rego", "libs", "expression", "messageExpression", "valueExpression"}, name)
			if field != "" {
				lines.add(node.Content[i+1], field+"."+name, isCode, offset)
			} else if name == "spec" {
				lines.add(node.Content[i+1], name, false, offset)
			}
		}
	case node.Kind == yaml.SequenceNode:
		for i, item := range node.Content {
			lines.add(item, fmt.Sprintf("%s[%d]", field, i), isCode, offset)
		}
	case isCode:
		if node.Kind == yaml.AliasNode {
			node = node.Alias
		}
		start := CodeLine{Line: offset + node.Line, Verbatim: node.Style&yaml.LiteralStyle != 0}
		if node.Style&(yaml.LiteralStyle|yaml.FoldedStyle) != 0 {
			start.Line++
		}
		lines[field] = start
	}
}
