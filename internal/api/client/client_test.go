package client

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

func serving(t *testing.T, code int, body string) *Client {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(code)
		fmt.Fprint(w, body)
	}))
	t.Cleanup(server.Close)
	return &Client{Address: server.URL, Timeout: time.Minute}
}

func TestErrorsSayWhetherARetryCouldHelp(t *testing.T) {
	const failure = `{"error": "no", "complete": false}`
	for _, c := range []struct {
		code       int
		body, want string
		permanent  bool
	}{
		{http.StatusOK, `{"items": []}`, "not with Shardkeeper's API", false},
		{http.StatusBadGateway, "<html>", "answered 502", false},
		{http.StatusBadRequest, "Client sent an HTTP request to an HTTPS server.", "write https://", true},
		{http.StatusUnauthorized, failure, "no (--token-file, or --use-kube-token)", true},
		{http.StatusTooManyRequests, failure, "no", false},
		{http.StatusServiceUnavailable, failure, "no", false},
	} {
		_, err := serving(t, c.code, c.body).Status(t.Context())
		require.ErrorContains(t, err, c.want)
		require.Equal(t, c.permanent, IsPermanent(err), c.code)
	}
}

func TestAHistoryMustEndWithABookmark(t *testing.T) {
	const event, bookmark = `{"type": "opened", "cursor": "a"}`, `{"type": "bookmark", "cursor": "b", "complete": true}`
	read := func(body string) error {
		return serving(t, http.StatusOK, body).History(t.Context(), nil, func(finding.Event) error { return nil })
	}
	require.NoError(t, read(event+bookmark))
	require.ErrorContains(t, read(bookmark+event), "cut short")
	require.ErrorContains(t, read(""), "cut short")
}

func TestATokenIsNotSentInTheClearUnlessTheURLSaysSo(t *testing.T) {
	require.Equal(t, "https", (&Client{Address: "pool.example:8080", TokenFile: "token"}).defaultScheme(false))
	require.Equal(t, "http", (&Client{Address: "localhost:8080", TokenFile: "token"}).defaultScheme(false))
	require.Equal(t, "http", (&Client{Address: "pool.example:8080"}).defaultScheme(false))
	require.Equal(t, "https", (&Client{Address: "pool.example:8080"}).defaultScheme(true))
}
