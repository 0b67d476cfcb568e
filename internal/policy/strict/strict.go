// Package strict decodes and checks the fields of policy objects. Its errors are one line long, and name the field.
package strict

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	sigsjson "sigs.k8s.io/json"
)

// Decode fills target from a decoded JSON value. It reports the fields that target lacks apart from err,
// because some policy objects tolerate them.
func Decode(value, target any) (unknownFields, err error) {
	encoded, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	unknown, err := sigsjson.UnmarshalStrict(encoded, target, sigsjson.DisallowUnknownFields)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		err = fmt.Errorf("field %q cannot be a JSON %s", mismatch.Field, mismatch.Value)
	}
	return Join(unknown...), err
}

// Join is errors.Join with a message of one line.
func Join(errs ...error) (joined error) {
	for _, err := range errs {
		if joined == nil {
			joined = err
		} else if err != nil {
			joined = fmt.Errorf("%w; %w", joined, err)
		}
	}
	return joined
}

// OneOf returns an error unless the field has one of the allowed values.
func OneOf(field, value string, allowed ...string) error {
	if slices.Contains(allowed, value) {
		return nil
	}
	return fmt.Errorf("%s is %q, but must be one of %s", field, value, strings.Join(allowed, ", "))
}
