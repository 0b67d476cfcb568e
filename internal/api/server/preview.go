package server

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/audit/preview"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/manifest"
)

// Previewer runs a preview, as a preview.Asker does.
type Previewer func(context.Context, preview.Request) (preview.Result, error)

var errMediaType = errors.New("the Content-Type must be application/json or application/yaml")

func (a *API) servePreview(w http.ResponseWriter, r *http.Request) {
	request, err := parsePreview(w, r)
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		fail(w, http.StatusRequestEntityTooLarge, fmt.Errorf("the policies are larger than the limit of %d MiB", preview.MaxRequestBytes>>20))
		return
	} else if errors.Is(err, errMediaType) {
		fail(w, http.StatusUnsupportedMediaType, err)
		return
	} else if err != nil {
		fail(w, http.StatusBadRequest, err)
		return
	}
	if s := a.readSnapshot(r.Context()); !s.sealed {
		notReady(w, s, nil)
		return
	}
	began := time.Now()
	switch result, err := a.previewer(r.Context(), request); {
	case errors.Is(err, ledger.ErrTooManyPreviews):
		fail(w, http.StatusTooManyRequests, err)
	case err != nil:
		fail(w, http.StatusServiceUnavailable, fmt.Errorf("the preview has failed: %w", err))
	default:
		a.log.Info("previewed", "constraints", len(result.Constraints), "objects", result.Objects, "complete", result.Complete, "took", time.Since(began))
		writeJSON(w, http.StatusOK, result)
	}
}

func parsePreview(w http.ResponseWriter, r *http.Request) (request preview.Request, err error) {
	values, err := parseValues(r.URL.RawQuery, "limit", "timeout")
	if err != nil {
		return request, err
	}
	if request.Limit, err = parseLimit(values, preview.DefaultLimit, preview.MaxLimit); err != nil {
		return request, err
	}
	if request.Timeout = preview.DefaultTimeout; values.Has("timeout") {
		if request.Timeout, err = time.ParseDuration(values.Get("timeout")); err != nil || request.Timeout <= 0 || request.Timeout > preview.MaxTimeout {
			return request, fmt.Errorf("timeout is %q, but must be a duration above zero and up to %s", values.Get("timeout"), preview.MaxTimeout)
		}
	}
	if request.Proposal, err = readProposal(w, r); err != nil {
		return request, err
	}
	return request, request.Validate()
}

// readProposal takes only media types that a page from another site cannot send unasked.
func readProposal(w http.ResponseWriter, r *http.Request) (proposal preview.Proposal, err error) {
	mediaType, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	if mediaType != "application/json" && mediaType != "application/yaml" {
		return proposal, errMediaType
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, preview.MaxRequestBytes))
	if err != nil {
		return proposal, err
	}
	if mediaType == "application/yaml" {
		content := manifest.Read("request", bytes.NewReader(body))
		return preview.Proposal{Documents: content.Documents}, content.Err()
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&proposal); err != nil || decoder.More() {
		return proposal, errors.New(`the body must be one {"documents": [{"object": POLICY}, …]}; send a file of policies as application/yaml`)
	}
	return proposal, nil
}
