package push

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
)

// errNoCompileAPI means that the OPA, or something in front of it, does not evaluate our queries.
var errNoCompileAPI = errors.New("the Compile API is not available")

// read returns a document as JSON, or nil where there is none.
//
// OPA writes every GET of data to its decision log, as if it had decided something. So read uses the Compile API, which
// is not logged, unless the OPA does not allow that.
func (c *client) read(ctx context.Context, path []string) ([]byte, error) {
	if !c.readsAreLogged.Load() {
		if document, err := c.readByCompiling(ctx, path); !errors.Is(err, errNoCompileAPI) {
			return document, err
		}
	}
	document, err := c.readByGet(ctx, path)
	c.readsAreLogged.Store(err == nil)
	return document, err
}

// readAs decodes a document. It returns the zero value where there is none.
func readAs[Document any](ctx context.Context, c *client, path []string) (document Document, err error) {
	encoded, err := c.read(ctx, path)
	if err == nil && encoded != nil {
		if err = json.Unmarshal(encoded, &document); err != nil {
			err = fmt.Errorf("data.%s is damaged; delete it: %w", strings.Join(path, "."), err)
		}
	}
	return document, err
}

// readByCompiling has OPA partially evaluate a comparison of the document with an unknown. What remains is
// that comparison with the document's JSON filled in, or nothing if there is no document.
func (c *client) readByCompiling(ctx context.Context, path []string) ([]byte, error) {
	const unknown = "input._shardkeeper"
	reference := []byte("data")
	for _, step := range path {
		quoted, _ := json.Marshal(step)
		reference = fmt.Appendf(reference, "[%s]", quoted)
	}
	query, _ := json.Marshal(struct {
		Query    string   `json:"query"`
		Unknowns []string `json:"unknowns"`
	}{fmt.Sprintf("%s = json.marshal(%s)", unknown, reference), []string{unknown}})
	body, err := c.do(ctx, request{method: http.MethodPost, path: "/compile", body: query})
	if apiErr, answered := errors.AsType[*apiError](err); answered && apiErr.status < http.StatusTooManyRequests {
		return nil, errNoCompileAPI
	} else if err != nil {
		return nil, err
	}
	result := gjson.GetBytes(body, "result")
	if result.IsObject() && !result.Get("queries").Exists() {
		return nil, nil
	}
	if document := []byte(result.Get(`queries.0.0.terms.#(type=="string").value`).Str); json.Valid(document) {
		return document, nil
	}
	return nil, errNoCompileAPI
}

func (c *client) readByGet(ctx context.Context, path []string) ([]byte, error) {
	if slices.ContainsFunc(path, unaddressable) {
		parent, err := c.readByGet(ctx, parentOf(path))
		return member(parent, path[len(path)-1]), err
	}
	body, err := c.do(ctx, request{method: http.MethodGet, path: dataPath(path)})
	if err == nil && !json.Valid(body) {
		err = fmt.Errorf("the answer to GET %s is not OPA's", dataPath(path))
	}
	return member(body, "result"), err
}

// unaddressable reports whether a GET cannot name a step of a path. OPA rejects quotes, and reads 007 as 7.
func unaddressable(step string) bool {
	number, err := strconv.ParseInt(step, 10, 64)
	return strings.Contains(step, `"`) || (err == nil && strconv.FormatInt(number, 10) != step)
}

// member returns a field of a JSON object, or nil.
func member(document []byte, name string) []byte {
	var members map[string]json.RawMessage
	_ = json.Unmarshal(document, &members)
	return members[name]
}
