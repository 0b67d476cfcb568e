package server

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// Sizes of a page of findings.
const (
	defaultLimit = 100
	MaxLimit     = 1000
)

// pageQuery is a request for a page.
type pageQuery struct {
	Filter
	limit int
	from  pageCursor
}

// pageCursor is the first finding of a page. It names a place, not a count, so that
// changes before it neither repeat nor skip a finding.
type pageCursor struct {
	Filter   object.Digest `json:"f"`
	Range    string        `json:"s"`
	Position string        `json:"p"`
	// Skip counts the findings of the record at Position that were on earlier pages.
	Skip int `json:"n"`
}

func (c pageCursor) String() string {
	encoded, _ := json.Marshal(c)
	return base64.RawURLEncoding.EncodeToString(encoded)
}

// parseValues refuses a parameter that is unknown, or repeated and not a list.
func parseValues(raw string, known ...string) (url.Values, error) {
	values, err := url.ParseQuery(raw)
	if err != nil {
		return nil, fmt.Errorf("the query cannot be read: %w", err)
	}
	for name, given := range values {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("unknown parameter %q; the known ones are %s", name, strings.Join(known, ", "))
		} else if len(given) > 1 && new(Filter).lists()[name] == nil {
			return nil, fmt.Errorf("%s is given more than once", name)
		}
	}
	return values, nil
}

func parseLimit(values url.Values, standard, most int) (int, error) {
	text := cmp.Or(values.Get("limit"), strconv.Itoa(standard))
	limit, err := strconv.Atoi(text)
	if err != nil || limit < 1 || limit > most {
		return 0, fmt.Errorf("limit is %q, but must be a number from 1 to %d", text, most)
	}
	return limit, nil
}

// parsePageQuery allows more parameters.
func parsePageQuery(raw string, more ...string) (pageQuery, error) {
	filter, values, err := parseFilter(raw, append(more, "limit", "continue")...)
	q := pageQuery{Filter: filter}
	if err == nil {
		q.limit, err = parseLimit(values, defaultLimit, MaxLimit)
	}
	if token := values.Get("continue"); err == nil && token != "" {
		decoded, err := base64.RawURLEncoding.DecodeString(token)
		if err != nil || json.Unmarshal(decoded, &q.from) != nil || q.from.Filter != q.digest() {
			return q, errors.New("continue must be the token of an earlier answer, with the same filters")
		}
	}
	return q, err
}
