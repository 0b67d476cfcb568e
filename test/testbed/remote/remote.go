// Package remote reads the API and the metrics of a running member of a pool, for
// tests and benchmarks.
package remote

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"regexp"
	"strconv"
	"strings"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

// URL is the base address of a coordinator or worker.
type URL string

// Await returns the address that a process logs when it starts to serve.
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

// Get returns the response, whatever its status code.
func (u URL) Get(path string) (code int, body string, err error) {
	response, err := http.Get(string(u) + path)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	return response.StatusCode, string(data), err
}

// GetOK returns the response body, or an error unless the status code is 200.
func (u URL) GetOK(path string) (string, error) {
	code, text, err := u.Get(path)
	if err == nil && code != http.StatusOK {
		err = fmt.Errorf("%s answered %d: %s", path, code, text)
	}
	return text, err
}

// Decode is GetOK for a JSON response.
func Decode[Body api.Status | api.Page | api.SearchResult | api.Trend | api.ShardMap](u URL, path string) (body Body, err error) {
	text, err := u.GetOK(path)
	if err == nil {
		err = json.Unmarshal([]byte(text), &body)
	}
	return body, err
}

// Status returns the pool's status.
func (u URL) Status() (api.Status, error) { return Decode[api.Status](u, api.StatusPath) }

// Page returns the first page of findings.
func (u URL) Page(filter api.Filter, limit int) (api.Page, error) {
	return u.pageAt(filter, limit, "")
}

// Pages yields the pages of findings, and ends after an error.
func (u URL) Pages(filter api.Filter, limit int) iter.Seq2[api.Page, error] {
	return func(yield func(api.Page, error) bool) {
		page, err := u.Page(filter, limit)
		for yield(page, err) && err == nil && page.Continue != "" {
			page, err = u.pageAt(filter, limit, page.Continue)
		}
	}
}

func (u URL) pageAt(filter api.Filter, limit int, token string) (api.Page, error) {
	return Decode[api.Page](u, PagePath(filter, limit, token))
}

// PagePath is the request for a page. The first has no token.
func PagePath(filter api.Filter, limit int, token string) string {
	query := filter.Values()
	query.Set("limit", strconv.Itoa(limit))
	query.Set("continue", token)
	return api.ViolationsPath + "?" + query.Encode()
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

// LiveHeap returns about how many bytes the last garbage collection found in use. The default metrics have only the heap's goal.
func (u URL) LiveHeap() (float64, error) {
	goal, goalErr := u.Series("go_memstats_next_gc_bytes")
	percent, percentErr := u.Series("go_gc_gogc_percent")
	if err := errors.Join(goalErr, percentErr); err != nil {
		return 0, err
	}
	if len(goal) == 0 || len(percent) == 0 {
		return 0, errors.New("the metrics lack the heap's goal or GOGC")
	}
	return goal[""] * 100 / (100 + percent[""]), nil
}
