package api

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/common/model"
)

// ParseQuery rejects a parameter that is not known, or that is repeated and is not a list.
func ParseQuery(rawQuery string, known ...string) (url.Values, error) {
	values, err := url.ParseQuery(rawQuery)
	if err != nil {
		return nil, fmt.Errorf("the query cannot be read: %w", err)
	}
	for name, given := range values {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("unknown parameter %q; the known ones are %s", name, strings.Join(known, ", "))
		}
		isList := func(p parameter) bool { return p.name == name && p.list != nil }
		if len(given) > 1 && !slices.ContainsFunc(new(Filter).parameters(), isList) {
			return nil, fmt.Errorf("%s is given more than once", name)
		}
	}
	return values, nil
}

// OneOf returns an error unless a parameter has one of the allowed values.
func OneOf(name, value string, allowed []string) error {
	if slices.Contains(allowed, value) {
		return nil
	}
	return fmt.Errorf("%s is %q, but must be one of %s", name, value, strings.Join(allowed, ", "))
}

// ParseLimit returns the parameter "limit".
func ParseLimit(values url.Values, defaultLimit, maxLimit int) (int, error) {
	text := cmp.Or(values.Get("limit"), strconv.Itoa(defaultLimit))
	limit, err := strconv.Atoi(text)
	if err != nil || limit < 1 || limit > maxLimit {
		return 0, fmt.Errorf("limit is %q, but must be a number from 1 to %d", text, maxLimit)
	}
	return limit, nil
}

// ParseAge parses a duration, which may also be in days or weeks.
func ParseAge(text string) (time.Duration, error) {
	if age, err := time.ParseDuration(text); err == nil && age >= 0 {
		return age, nil
	}
	age, err := model.ParseDuration(text)
	if err != nil {
		return 0, fmt.Errorf("%q is not a duration such as 90m, 7d or 2w", text)
	}
	return time.Duration(age), nil
}

// ParseSince parses a time in RFC 3339, or a duration before now.
func ParseSince(text string, now time.Time) (time.Time, error) {
	if ago, err := ParseAge(text); err == nil {
		return now.Add(-ago), nil
	}
	if at, err := time.Parse(time.RFC3339, text); err == nil && !at.After(now) {
		return at, nil
	}
	return time.Time{}, fmt.Errorf(
		"since is %q, but must be a duration such as 90s or 7d, or a past time such as 2006-01-02T15:04:05Z", text)
}
