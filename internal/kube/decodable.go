package kube

import (
	"bytes"
	"errors"
	"strconv"

	"github.com/shardkeeper/shardkeeper/internal/model/jsonscan"
)

// maxDepth is the limit of Kubernetes' JSON decoder.
const maxDepth = 10000

// checkDecodable finds the valid JSON that object.Raw.Decode refuses, at a small part of its cost. An aggregated API can serve
// such an object. It must fail its kind's list here, or it would stop everything that later reads it.
func checkDecodable(text []byte) error {
	// A float64 holds any number that has at most this many digits and no exponent.
	const safeDigits = 308
	for i, depth := 0, 0; i < len(text); {
		start := i
		i++
		switch c := text[start]; {
		case c == '"':
			i = jsonscan.Skip(text, start)
		case c == '{' || c == '[':
			if depth++; depth > maxDepth {
				return errors.New("it is nested too deeply")
			}
		case c == '}' || c == ']':
			depth--
		case c >= '0' && c <= '9':
			i = jsonscan.Skip(text, start)
			if number := text[start:i]; len(number) > safeDigits || bytes.ContainsAny(number, "eE") {
				if _, err := strconv.ParseFloat(string(number), 64); err != nil {
					return errors.New("it has a number that is out of range")
				}
			}
		}
	}
	return nil
}
