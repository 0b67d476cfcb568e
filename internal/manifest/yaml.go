package manifest

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// readYAML splits the stream at document markers and parses each document separately, so
// that one bad document does not hide the next. line is the stream's first line.
func (p *parser) readYAML(in *bufio.Reader, line int) {
	var document []byte
	start, atLineStart := line, true
	for !p.tooManyErrors() {
		piece, err := in.ReadSlice('\n')
		if atLineStart {
			piece = bytes.TrimPrefix(piece, []byte("\uFEFF"))
			switch {
			case isMarker(piece, "---"):
				p.parseYAML(document, start)
				document, start = document[:0], line
			case isMarker(piece, "..."), isMarker(piece, "%YAML"):
				p.parseYAML(document, start)
				document, start, piece = document[:0], line+1, nil
			}
		}
		document = append(document, piece...)
		if len(document) > MaxDocumentBytes {
			p.fail(start, errTooLarge)
			return
		}
		atLineStart = err == nil
		switch {
		case atLineStart:
			line++
		case errors.Is(err, io.EOF):
			p.parseYAML(document, start)
			return
		case !errors.Is(err, bufio.ErrBufferFull):
			p.fail(line, err)
			return
		}
	}
}

func isMarker(line []byte, marker string) bool {
	rest, found := bytes.CutPrefix(line, []byte(marker))
	return found && (len(rest) == 0 || bytes.ContainsAny(rest[:1], " \t\r\n"))
}

// parseYAML parses text, which starts at line start of the stream.
func (p *parser) parseYAML(text []byte, start int) {
	if line, bad := firstInvalidLine(text); bad {
		p.fail(start+line, errors.New("the text is not valid UTF-8"))
		return
	}
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	for {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return
		} else if err != nil {
			line, cause := splitYAMLError(err)
			p.fail(start+line-1, cause)
			return
		}
		root := document.Content[0]
		c := converter{offset: start - 1, budget: len(text) + maxAliasBytes}
		value, err := c.value(root, 1)
		if err != nil {
			p.fail(c.line, err)
			continue
		}
		before := len(p.Documents)
		p.addDocument(value, c.offset+root.Line, itemLines(root, c.offset))
		template := helmTemplate(text)
		for i := before; i < len(p.Documents); i++ {
			p.Documents[i].Template = template
		}
		addCodeLines(p.Documents[before:], root, c.offset)
	}
}

// helmTemplate reads the comment with which Helm starts each document.
func helmTemplate(document []byte) string {
	for line := range bytes.Lines(document) {
		if name, found := bytes.CutPrefix(line, []byte("# Source: ")); found {
			return string(bytes.TrimSpace(name))
		} else if !isMarker(line, "---") {
			break
		}
	}
	return ""
}

// ParseValue parses the one YAML document in a text, whatever it holds, as a JSON value.
func ParseValue(name string, text []byte) (value any, failure *Error) {
	found := false
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return value, nil
		case err != nil:
			line, cause := splitYAMLError(err)
			return nil, &Error{Path: name, Line: line, Err: cause}
		case document.Content[0].Tag == "!!null":
			continue
		case found:
			return nil, &Error{Path: name, Line: document.Line, Err: errors.New("there must be only one document")}
		}
		c := converter{budget: len(text) + maxAliasBytes}
		var err error
		if value, err = c.value(document.Content[0], 1); err != nil {
			return nil, &Error{Path: name, Line: c.line, Err: err}
		}
		found = true
	}
}

func firstInvalidLine(text []byte) (int, bool) {
	if utf8.Valid(text) {
		return 0, false
	}
	number := 0
	for line := range bytes.Lines(text) {
		if !utf8.Valid(line) {
			break
		}
		number++
	}
	return number, true
}

// splitYAMLError takes the line out of the library's message, where it counts
// from the start of the document and not of the file.
func splitYAMLError(err error) (line int, cause error) {
	message, line := strings.TrimPrefix(err.Error(), "yaml: "), 1
	if parts := regexp.MustCompile(`^line (\d+): (.*)`).FindStringSubmatch(message); parts != nil {
		line, _ = strconv.Atoi(parts[1])
		message = parts[2]
	}
	if strings.HasPrefix(message, "exceeded max depth") {
		return line, errTooDeep
	}
	return line, fmt.Errorf("invalid YAML: %s", message)
}

// itemNodes returns the items of a List, or of a bare list.
func itemNodes(root *yaml.Node) []*yaml.Node {
	for i := 0; root.Kind == yaml.MappingNode && i < len(root.Content); i += 2 {
		if root.Content[i].Value == "items" {
			root = root.Content[i+1]
			break
		}
	}
	if root.Kind != yaml.SequenceNode {
		return nil
	}
	return root.Content
}

func itemLines(root *yaml.Node, offset int) (lines []int) {
	for _, item := range itemNodes(root) {
		lines = append(lines, offset+item.Line)
	}
	return lines
}
