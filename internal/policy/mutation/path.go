package mutation

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
)

// step is a field of a map, or the elements of a list that have some value in a key field.
type step struct {
	// field is the key field if inList is set.
	field  string
	inList bool
	// key is a string or an int64. It is nil for *, which selects every element.
	key any
}

// path is a location such as spec.containers[name: *].image. It starts with a field, and has no two list steps in a row.
type path []step

const (
	space = `[ \t\r\n]*`
	// name is bare or quoted. A backslash in quotes takes the next character as it is.
	name = `[A-Za-z_-][\w-]*|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'`
)

var (
	// segment captures a field, and then the key field and the key if the field is a list.
	segment = regexp.MustCompile(`(?s)^` + space + `(` + name + `)` + space +
		`(?:\[` + space + `(` + name + `)` + space + `:` + space + `(\*|\d+|` + name + `)` + space + `\]` + space + `)?`)
	escaped = regexp.MustCompile(`(?s)\\(.)`)
)

// parsePath returns an empty path for blank text.
func parsePath(text string) (parsed path, err error) {
	if strings.Trim(text, " \t\r\n") == "" {
		return nil, nil
	}
	for rest := text; len(parsed) < manifest.MaxDepth; {
		found := segment.FindStringSubmatch(rest)
		if found == nil {
			return nil, fmt.Errorf("expected a field name at position %d; quote a name that starts with a digit", len(text)-len(rest)+1)
		}
		parsed = append(parsed, step{field: unquote(found[1])})
		if found[2] != "" {
			key, err := parseKey(found[3])
			if err != nil {
				return nil, err
			}
			parsed = append(parsed, step{field: unquote(found[2]), inList: true, key: key})
		}
		if rest = rest[len(found[0]):]; rest == "" {
			return parsed, nil
		}
		if rest[0] != '.' {
			return nil, fmt.Errorf("expected a dot or [KEY: VALUE] at position %d; quote a name that has other characters than "+
				"letters, digits, - and _", len(text)-len(rest)+1)
		}
		rest = rest[1:]
	}
	return nil, fmt.Errorf("it is deeper than the limit of %d levels", manifest.MaxDepth)
}

func parseKey(text string) (any, error) {
	switch {
	case text == "*":
		return nil, nil
	case text[0] < '0' || text[0] > '9':
		return unquote(text), nil
	}
	number, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return nil, errors.New("a list's key is too large a number")
	}
	return number, nil
}

func unquote(text string) string {
	if text[0] != '"' && text[0] != '\'' {
		return text
	}
	return escaped.ReplaceAllString(text[1:len(text)-1], "$1")
}

func (p path) last() step { return p[len(p)-1] }

// endsAtKey reports whether the path is of the form list[name: a].name.
func (p path) endsAtKey() bool {
	return len(p) > 1 && p[len(p)-2].inList && p[len(p)-2].field == p.last().field
}

// String is for messages, and quotes no name.
func (p path) String() string {
	var text strings.Builder
	for _, s := range p {
		switch {
		case !s.inList:
			text.WriteString("." + s.field)
		case s.key == nil:
			fmt.Fprintf(&text, "[%s: *]", s.field)
		default:
			fmt.Fprintf(&text, "[%s: %v]", s.field, s.key)
		}
	}
	return strings.TrimPrefix(text.String(), ".")
}
