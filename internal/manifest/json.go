package manifest

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"path/filepath"
	"strings"
	"unicode/utf8"

	kjson "sigs.k8s.io/json"
)

// readJSON reads a sequence of JSON values, such as JSON Lines. It calls readYAML
// if the stream turns out to be YAML that starts with a brace.
func (p *parser) readJSON(in *bufio.Reader) {
	for line, first := 1, true; !p.tooManyErrors(); first = false {
		line += skipSpace(in)
		next, err := in.Peek(1)
		if err != nil {
			if !errors.Is(err, io.EOF) {
				p.fail(line, err)
			}
			return
		}
		if next[0] == '-' || next[0] == '#' {
			p.readYAML(in, line)
			return
		}
		text, err := readValue(in)
		if err != nil {
			p.fail(line, err)
			return
		}
		var value any
		err = kjson.UnmarshalCaseSensitivePreserveInts(text, &value)
		switch {
		case !utf8.Valid(text):
			p.fail(line, errors.New("the text is not valid UTF-8"))
		case err == nil:
			p.addDocument(value, line, nil)
		case first && p.mayBeYAML(text):
			p.readYAML(bufio.NewReader(io.MultiReader(bytes.NewReader(text), in)), line)
			return
		default:
			p.failJSON(text, line, err)
		}
		line += bytes.Count(text, []byte("\n"))
	}
}

// mayBeYAML reports whether text that is not JSON should be tried as YAML.
func (p *parser) mayBeYAML(text []byte) bool {
	switch strings.ToLower(filepath.Ext(p.name)) {
	case ".json", ".jsonl", ".ndjson":
		return false
	case ".yaml", ".yml":
		return true
	}
	return !bytes.HasPrefix(bytes.TrimLeft(text, "{[ \t\r\n"), []byte(`"`))
}

func (p *parser) failJSON(text []byte, line int, err error) {
	if isSyntax, offset := kjson.SyntaxErrorOffset(err); isSyntax {
		line += bytes.Count(bytes.TrimRight(text[:offset], "\r\n"), []byte("\n"))
	}
	p.fail(line, errors.New("invalid JSON: "+err.Error()))
}

// skipSpace consumes white space, and the byte order marks that joining files
// leaves behind. It returns the number of line ends.
func skipSpace(in *bufio.Reader) (lines int) {
	for {
		r, _, err := in.ReadRune()
		switch {
		case err != nil:
			return lines
		case r == '\n':
			lines++
		case r != ' ' && r != '\t' && r != '\r' && r != '\uFEFF':
			_ = in.UnreadRune()
			return lines
		}
	}
}

// readValue reads the text of one value by counting brackets, so that the limits apply before anything is parsed.
// If a line starts no map or list, or ends inside a string, it returns that line, so that reading can continue.
func readValue(in *bufio.Reader) ([]byte, error) {
	var text []byte
	depth, inString, escaped := 0, false, false
	for len(text) <= MaxDocumentBytes {
		c, err := in.ReadByte()
		if errors.Is(err, io.EOF) {
			return text, nil
		} else if err != nil {
			return nil, err
		}
		text = append(text, c)
		switch {
		case c == '\n' && (inString || depth == 0):
			return text, nil
		case escaped:
			escaped = false
		case inString:
			escaped, inString = c == '\\', c != '"'
		case c == '"':
			inString = true
		case c == '{' || c == '[':
			depth++
			if depth > MaxDepth {
				return nil, errTooDeep
			}
		case c == '}' || c == ']':
			depth--
			if depth <= 0 {
				return text, nil
			}
		case c == '\n' && startsNextLine(text, in):
			return text, nil
		}
	}
	return nil, errTooLarge
}

// startsNextLine reports whether an unfinished value is followed by the next line
// of a JSON Lines file: a brace where no value is allowed.
func startsNextLine(text []byte, in *bufio.Reader) bool {
	next, err := in.Peek(1)
	if err != nil || next[0] != '{' {
		return false
	}
	text = bytes.TrimRight(text, " \t\r\n")
	return !bytes.ContainsAny(text[len(text)-1:], "[,:")
}
