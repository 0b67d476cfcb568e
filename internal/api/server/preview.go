package server

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/audit/preview"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/manifest"
)

var errMediaType = errors.New("the Content-Type must be application/json or application/yaml")

func (a *API) servePreview(w http.ResponseWriter, r *http.Request) {
	request, err := parsePreview(w, r)
	if err != nil {
		code := http.StatusBadRequest
		if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
			code, err = http.StatusRequestEntityTooLarge, api.ErrPreviewTooLarge
		} else if errors.Is(err, errMediaType) {
			code = http.StatusUnsupportedMediaType
		}
		writeError(w, code, err)
		return
	}
	if s := a.readSnapshot(r.Context()); !s.sealed {
		writeNotReady(w, s, nil)
		return
	}
	began := time.Now()
	switch result, err := a.config.Preview(r.Context(), request); {
	case errors.Is(err, ledger.ErrTooManyPreviews):
		writeError(w, http.StatusTooManyRequests, err)
	case err != nil:
		writeError(w, http.StatusServiceUnavailable, fmt.Errorf("the preview has failed: %w", err))
	default:
		a.config.Log.Info("previewed",
			"constraints", len(result.Constraints), "objects", result.Objects, "complete", result.Complete, "took", time.Since(began))
		writeJSON(w, http.StatusOK, result)
	}
}

func parsePreview(w http.ResponseWriter, r *http.Request) (request preview.Request, err error) {
	values, err := api.ParseQuery(r.URL.RawQuery, "limit", "timeout")
	if err != nil {
		return request, err
	}
	if request.Limit, err = api.ParseLimit(values, preview.DefaultLimit, preview.MaxLimit); err != nil {
		return request, err
	}
	request.Timeout = preview.DefaultTimeout
	if values.Has("timeout") {
		text := values.Get("timeout")
		if request.Timeout, err = time.ParseDuration(text); err != nil || request.Timeout <= 0 || request.Timeout > preview.MaxTimeout {
			return request, fmt.Errorf("timeout is %q, but must be a duration above zero and up to %s", text, preview.MaxTimeout)
		}
	}
	if request.Proposal, err = readProposal(w, r); err != nil {
		return request, err
	}
	return request, request.Validate()
}

// readProposal accepts only media types that a browser does not send across origins without a CORS preflight.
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
		return proposal, errors.New(
			`the body must be one {"documents": [{"object": POLICY}, …]}; send a file of policies as application/yaml`)
	}
	return proposal, nil
}
