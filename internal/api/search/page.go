package search

import (
	"encoding/base64"
	"encoding/json"
	"errors"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

const (
	defaultLimit = 100
	// maxPageBytes ends a page once its messages and details are this large, however few findings it has.
	maxPageBytes = 4 << 20
)

// PageQuery is a request for one page of findings.
type PageQuery struct {
	api.Filter
	order finding.Order
	limit int
	from  pageCursor
}

// pageCursor is a decoded continue token. It names the first finding of a page instead of counting the earlier ones,
// so that a change on an earlier page neither repeats nor skips a finding.
type pageCursor struct {
	Filter object.Digest `json:"f"`
	// Key is the finding's place in the query's order.
	Key   finding.SortKey `json:"k,omitzero"`
	Range string          `json:"s"`
	// Position begins with the object's namespace and a NUL.
	Position string `json:"p"`
	// Skip is how many findings at Position were on earlier pages.
	Skip int `json:"n"`
}

// ParsePageQuery decodes a filter, an order, a limit and a continue token. others is as for api.ParseFilter.
func ParsePageQuery(rawQuery string, others ...string) (PageQuery, error) {
	filter, values, err := api.ParseFilter(rawQuery, append(others, "sort", "limit", "continue")...)
	if err != nil {
		return PageQuery{}, err
	}
	q := PageQuery{Filter: filter, order: finding.Order(values.Get("sort"))}
	if q.order == finding.ByConstraint {
		q.order = ""
	} else if q.order != "" {
		if err := api.OneOf("sort", string(q.order), finding.Orders()); err != nil {
			return q, err
		}
	}
	if q.limit, err = api.ParseLimit(values, defaultLimit, api.MaxLimit); err != nil {
		return q, err
	}
	if token := values.Get("continue"); token != "" {
		decoded, err := base64.RawURLEncoding.DecodeString(token)
		if err != nil || json.Unmarshal(decoded, &q.from) != nil || q.from.Filter != q.digest() {
			return q, errors.New("continue must be the token of an earlier answer, with the same filters")
		}
	}
	return q, nil
}

func (q *PageQuery) digest() object.Digest {
	return object.Sum([]byte(q.Values().Encode() + string(q.order)))[:8]
}

// NeedsIndex reports whether the ledger cannot find the page without reading all that the other filters select.
func (q *PageQuery) NeedsIndex() bool { return q.order != "" || filtersMarks(q.Filter) }

// continueToken encodes a cursor, and ties it to the query's filter.
func (q *PageQuery) continueToken(next pageCursor) string {
	next.Filter = q.digest()
	encoded, _ := json.Marshal(next)
	return base64.RawURLEncoding.EncodeToString(encoded)
}

// pageBuilder collects findings until the page is full.
type pageBuilder struct {
	api.Page
	limit, bytes int
}

func newPageBuilder(q PageQuery) *pageBuilder {
	return &pageBuilder{Page: api.Page{Items: []finding.Finding{}}, limit: q.limit}
}

func (b *pageBuilder) full() bool { return len(b.Items) == b.limit || b.bytes > maxPageBytes }

func (b *pageBuilder) add(found finding.Finding) {
	b.Items = append(b.Items, found)
	b.bytes += len(found.Message) + len(found.Details)
}
