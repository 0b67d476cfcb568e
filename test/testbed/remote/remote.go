// Package remote reads the API and the metrics of a running member of a pool, for
// tests and benchmarks.
package remote

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"net/http"
	"regexp"
	"strconv"
	"strings"

	"github.com/shardkeeper/shardkeeper/internal/api/server"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

// URL is where a member serves.
type URL string

// Await returns once a process has logged where it serves.
func Await(ctx context.Context, process *testbed.Process) (u URL, err error) {
	announcement := regexp.MustCompile(`msg\W+serving\b.*address\W+?([^\s"=:][^\s"]*)`)
	err = process.Await(ctx, func() error {
		found := announcement.FindStringSubmatch(process.Log())
		if found == nil {
			return fmt.Errorf("%s is not serving", process.Name)
		}
		u = URL("http://" + found[1])
		return nil
	})
	return u, err
}

// Get returns any answer.
func (u URL) Get(path string) (code int, body string, err error) {
	response, err := http.Get(string(u) + path)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	return response.StatusCode, string(data), err
}

// GetOK returns the text of an answer of 200.
func (u URL) GetOK(path string) (string, error) {
	code, text, err := u.Get(path)
	if err == nil && code != http.StatusOK {
		err = fmt.Errorf("%s answered %d: %s", path, code, text)
	}
	return text, err
}

// Decode returns the body of an answer of 200.
func Decode[Body server.Status | server.Page | server.SearchResult](u URL, path string) (body Body, err error) {
	text, err := u.GetOK(path)
	if err == nil {
		err = json.Unmarshal([]byte(text), &body)
	}
	return body, err
}

// Status returns the pool's status.
func (u URL) Status() (server.Status, error) { return Decode[server.Status](u, server.StatusPath) }

// Page returns the first page of findings.
func (u URL) Page(filter server.Filter, limit int) (server.Page, error) {
	return u.pageAt(filter, limit, "")
}

// Pages yields the pages of findings, and ends after an error.
func (u URL) Pages(filter server.Filter, limit int) iter.Seq2[server.Page, error] {
	return func(yield func(server.Page, error) bool) {
		page, err := u.Page(filter, limit)
		for yield(page, err) && err == nil && page.Continue != "" {
			page, err = u.pageAt(filter, limit, page.Continue)
		}
	}
}

func (u URL) pageAt(filter server.Filter, limit int, token string) (server.Page, error) {
	return Decode[server.Page](u, PagePath(filter, limit, token))
}

// PagePath is the request for a page. The first has no token.
func PagePath(filter server.Filter, limit int, token string) string {
	query := filter.Values()
	query.Set("limit", strconv.Itoa(limit))
	query.Set("continue", token)
	return server.ViolationsPath + "?" + query.Encode()
}

// Series returns the values of a metric, by their labels as they are printed.
func (u URL) Series(name string) (map[string]float64, error) {
	text, err := u.GetOK("/metrics")
	if err != nil {
		return nil, err
	}
	values := map[string]float64{}
	for line := range strings.SplitSeq(text, "\n") {
		if rest, found := strings.CutPrefix(line, name); found && strings.ContainsAny(rest[:1], "{ ") {
			labels, value, _ := strings.Cut(rest, " ")
			if values[labels], err = strconv.ParseFloat(value, 64); err != nil {
				return nil, err
			}
		}
	}
	return values, nil
}
