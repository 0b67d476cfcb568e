package lint

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"regexp/syntax"
	"slices"

	"github.com/gobwas/glob"
)

// Syntax is what an Argument must be. Its value names it in notes.
type Syntax string

// The syntaxes. Rego and CEL both use Go's regular expressions.
const (
	Regexp Syntax = "regular expression"
	Glob   Syntax = "glob"
	CIDR   Syntax = "CIDR"
)

// Parsing happens outside the limits of an evaluation, so these bound one text, and all the texts of one check.
const (
	maxTextBytes  = 4 << 10
	maxTotalBytes = 64 << 10
)

// problemWith says why a text does not have the syntax, or returns "". It adds to the bytes that have been parsed.
func (s Syntax) problemWith(text string, parsed *int) string {
	if len(text) > maxTextBytes || *parsed > maxTotalBytes {
		return ""
	}
	*parsed += len(text) + 1
	var err error
	switch s {
	case Regexp:
		_, err = syntax.Parse(text, syntax.Perl)
		if invalid, ok := errors.AsType[*syntax.Error](err); ok {
			err = errors.New(string(invalid.Code))
		}
	case Glob:
		_, err = glob.Compile(text)
	case CIDR:
		if _, _, err = net.ParseCIDR(text); err != nil {
			err = errors.New("it must be like 10.0.0.0/8")
		}
	}
	if err == nil {
		return ""
	}
	return fmt.Sprintf("%q is not a valid %s (%s)", shorten(text), s, shorten(err.Error()))
}

// consequence says what a call with an invalid argument does.
func (l Language) consequence() string {
	if l == Rego {
		return "so the call is undefined, without an error"
	}
	return "so the call fails"
}

// invalidConstants returns a note for each invalid text in the code.
func (c *Code) invalidConstants() (notes []string) {
	parsed := 0
	for _, argument := range c.Arguments {
		for _, text := range argument.Constants {
			if problem := argument.Syntax.problemWith(text, &parsed); problem != "" {
				notes = append(notes, fmt.Sprintf("%s: %s, %s", argument.Position, problem, c.Language.consequence()))
			}
		}
	}
	return notes
}

// invalidParameters returns a note for each invalid text in a constraint's parameters, which are decoded JSON.
func (c *Code) invalidParameters(parameters any) (notes []string) {
	parsed := 0
	for _, argument := range c.Arguments {
		for _, path := range argument.Paths {
			rest, isParameter := path.below(c.Language.parameters())
			if !isParameter {
				continue
			}
			eachText(parameters, rest, "spec.parameters", func(field, text string) {
				if problem := argument.Syntax.problemWith(text, &parsed); problem != "" {
					notes = append(notes, fmt.Sprintf("%s: %s, %s: see %s", field, problem, c.Language.consequence(), argument.Position))
				}
			})
		}
	}
	return notes
}

// eachText visits the strings at a path in a value, which is called field.
func eachText(value any, path Path, field string, visit func(field, text string)) {
	switch value := value.(type) {
	case string:
		if len(path) == 0 {
			visit(field, value)
		}
	case []any:
		for i := 0; len(path) > 0 && path[0] == AnyMember && i < len(value); i++ {
			eachText(value[i], path[1:], fmt.Sprintf("%s[%d]", field, i), visit)
		}
	case map[string]any:
		for _, name := range slices.Sorted(maps.Keys(value)) {
			if len(path) > 0 && (path[0] == name || path[0] == AnyMember) {
				eachText(value[name], path[1:], field+"."+shorten(name), visit)
			}
		}
	}
}
