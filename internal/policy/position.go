package policy

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
)

// positionPattern matches a place in a policy's code, as the languages write it: a Rego module or a CEL field, and a line in it.
const positionPattern = `\b(template|libs\[\d+\]|(?:validations|variables|matchConditions?|auditAnnotations)\[\d+\]\.\w+):(\d+)`

// withFileLines replaces the positions in a message by the lines of the file that has the code, where those are known.
func withFileLines(code manifest.Document, message string) string {
	if code.Code == nil {
		return message
	}
	pattern := regexp.MustCompile(positionPattern)
	return pattern.ReplaceAllStringFunc(message, func(position string) string {
		parts := pattern.FindStringSubmatch(position)
		line, _ := strconv.Atoi(parts[2])
		switch start, found := startOf(*code.Code, parts[1]); {
		case !found:
			return position
		case start.Verbatim || line == 1:
			return fmt.Sprintf("%s:%d", code.Origin, start.Line+line-1)
		default:
			return fmt.Sprintf("%s:%d: %s", code.Origin, start.Line, position)
		}
	})
}

// startOf finds the field that a position names. Of two sources of Rego it takes the target's own, as the compiler does.
func startOf(lines manifest.CodeLines, name string) (_ manifest.CodeLine, found bool) {
	fields := slices.Sorted(maps.Keys(lines))
	withSuffix := func(suffix string) string {
		if own := "spec.targets[0]" + suffix; suffix == ".rego" && slices.Contains(fields, own) {
			return own
		} else if i := slices.IndexFunc(fields, func(field string) bool { return strings.HasSuffix(field, suffix) }); i >= 0 {
			return fields[i]
		}
		return ""
	}
	field := withSuffix("." + name)
	if name == "template" {
		field = withSuffix(".rego")
	} else if strings.HasPrefix(name, "libs") {
		field = strings.TrimSuffix(withSuffix(".rego"), "rego") + name
	}
	start, found := lines[field]
	return start, found
}

// located returns a message about a policy's code that starts with its place in the file, if the policy is from one.
func located(code manifest.Document, message string) string {
	if message = withFileLines(code, message); code.Code != nil && strings.HasPrefix(message, code.Origin+":") {
		return message
	}
	return locationPrefix(code) + message
}

// withLeadingFileLine is withFileLines for the position at the start of a line, whose rest is the user's own text.
func withLeadingFileLine(code manifest.Document, line string) string {
	position, text, found := strings.Cut(line, " ")
	if !found {
		return line
	}
	return withFileLines(code, position) + " " + text
}
