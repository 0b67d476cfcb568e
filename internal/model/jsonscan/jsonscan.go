// Package jsonscan steps through valid JSON by offset, so that a caller can prune or decode an object in one pass.
// gjson scans a value again for each level above it, which is too slow for a kind's one reader.
//
// The caller must have validated the text. On other text these functions may panic.
package jsonscan

import (
	"bytes"

	"github.com/tidwall/gjson"
)

// Space returns the first offset from i on that is not white space.
func Space(text []byte, i int) int {
	for text[i] <= ' ' {
		i++
	}
	return i
}

// Next takes the offset after an opening bracket or after a member. It returns that of the next member,
// or false and the offset after the closing bracket.
func Next(text []byte, i int) (next int, more bool) {
	switch i = Space(text, i); text[i] {
	case ',':
		return Space(text, i+1), true
	case '}', ']':
		return i + 1, false
	}
	return i, true
}

// Name takes the offset of an object's member, and returns its quoted name and the offset of its value.
func Name(text []byte, i int) (quoted []byte, value int) {
	end := skipString(text, i)
	return text[i:end], Space(text, Space(text, end)+1)
}

// Unquote returns the content of a string. The result may share its memory.
func Unquote(quoted []byte) []byte {
	if bytes.IndexByte(quoted, '\\') >= 0 {
		return []byte(gjson.ParseBytes(quoted).Str)
	}
	return quoted[1 : len(quoted)-1]
}

// Field takes the offset of an object, and returns that of a field's value, or false.
func Field(text []byte, i int, name string) (value int, found bool) {
	for i, found = Next(text, i+1); found; i, found = Next(text, Skip(text, value)) {
		var quoted []byte
		if quoted, value = Name(text, i); string(Unquote(quoted)) == name {
			return value, true
		}
	}
	return 0, false
}

// Skip takes the offset of a value, and returns the one after it.
func Skip(text []byte, i int) int {
	switch text[i] {
	case '"':
		return skipString(text, i)
	case '{', '[':
		return skipMembers(text, i+1)
	}
	for i < len(text) && text[i] > ' ' && text[i] != ',' && text[i] != '}' && text[i] != ']' {
		i++
	}
	return i
}

// skipMembers takes the offset after an opening bracket, and returns the one after its closing bracket.
func skipMembers(text []byte, i int) int {
	for depth := 1; ; i++ {
		switch text[i] {
		case '"':
			i = skipString(text, i) - 1
		case '{', '[':
			depth++
		case '}', ']':
			if depth--; depth == 0 {
				return i + 1
			}
		}
	}
}

func skipString(text []byte, i int) int {
	for i++; text[i] != '"'; i++ {
		if text[i] == '\\' {
			i++
		}
	}
	return i + 1
}
