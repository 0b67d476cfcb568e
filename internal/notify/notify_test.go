package notify

import (
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

func write(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestBadSettingsNameTheFieldAndQuoteNoSecret(t *testing.T) {
	const slack = `slack: {url: "https://example.com/T0KEN"}`
	for text, want := range map[string]string{
		"":                                "targets has 0 entries",
		"target: []":                      `unknown field "target"`,
		"groupWait: 10":                   `"groupWait" cannot be a JSON number`,
		"gapAfter: soon":                  "gapAfter: ",
		"pageURL: audit.example.com":      "pageURL must be",
		"targets: [{name: a}]":            "targets[0]: it must have exactly one of",
		"targets: [{" + slack + "}]":      "targets[0]: name must be",
		"targets: [{name: a, slack: {}}]": "slack.url or urlFile must be given",
		"targets: [{name: a, slack: {url: example.com/T0KEN}}]":                                   "slack.url must hold one URL",
		"targets: [{name: a, slack: {urlFile: " + write(t, "T0KEN") + "}}]":                       "must hold one URL",
		"targets: [{name: a, slack: {urlFile: /absent}}]":                                         "slack.urlFile: ",
		`targets: [{name: a, webhook: {url: "http://a"}}]`:                                        "webhook.secretFile is missing",
		`targets: [{name: a, webhook: {url: "http://a", secretFile: ` + write(t, "T0KEN") + "}}]": "must hold whsec_",
		"targets: [{name: a, " + slack + ", match: {owners: []}}]":                                "match.owners is empty",
		"targets: [{name: a, " + slack + ", match: {owner: [x]}}]":                                "unknown field",
		"targets: [{name: a, " + slack + ", match: {severities: [High]}}]":                        "match.severities is",
		"targets: [{name: a, " + slack + ", match: {namespaces: [A]}}]":                           "match.namespaces[0]",
		"targets: [{name: a, " + slack + "}, {name: a, " + slack + "}]":                           "another target is named a",
	} {
		path := write(t, text)
		_, err := ReadSettings(path)
		require.ErrorContains(t, err, want, text)
		require.ErrorContains(t, err, path)
		require.NotContains(t, err.Error(), "T0KEN")
	}
}

func TestTheExampleSettingsAreValid(t *testing.T) {
	text, err := os.ReadFile("../../configs/notifications.yaml")
	require.NoError(t, err)
	const folder = "/etc/shardkeeper/notifications/"
	settings, err := ReadSettings(write(t, strings.NewReplacer(
		folder+"payments-url", write(t, "https://example.com/hook\r\n"),
		folder+"tickets-secret", write(t, "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw\r\n")).Replace(string(text))))
	require.NoError(t, err)
	require.ErrorContains(t, settings.CheckOwners(""), "needs --owner-key")
	require.Equal(t, []bool{false, true, true}, []bool{settings.Targets[0].gaps, settings.Targets[1].gaps, settings.Targets[2].gaps})
}

// newSender returns one for a webhook that answers with the status in code.
func newSender(t *testing.T, code *atomic.Int32) *sender {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/" {
			w.Header().Set("Location", "/elsewhere")
			w.WriteHeader(int(code.Load()))
		}
	}))
	t.Cleanup(server.Close)
	settings, err := ReadSettings(write(t, fmt.Sprintf("targets: [{name: a, webhook: {url: %q, secretFile: %q}}]",
		server.URL, write(t, "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"))))
	require.NoError(t, err)
	l := ledger.NewEmbedded()
	t.Cleanup(l.Close)
	state, err := l.Read(t.Context(), ledger.State{}, ledger.ReadOptions{})
	require.NoError(t, err)
	term, err := l.BeginTerm(t.Context(), state, "leader")
	require.NoError(t, err)
	n := New(Config{Settings: settings, Ledger: l, Log: slog.New(slog.DiscardHandler), Metrics: prometheus.NewRegistry()})
	require.NoError(t, n.load(t.Context(), term))
	return &sender{Notifier: n, outbox: n.outboxes[0], term: term}
}

func TestANotificationLeavesTheQueueOnlyOnceItIsTakenOrRefusedForItsContent(t *testing.T) {
	var code atomic.Int32
	s := newSender(t, &code)
	require.True(t, s.enqueue(s.outbox, s.newNotification(Opened, time.Now())))
	attempted, _ := s.sendNext(t.Context())
	require.False(t, attempted, "it is not in the ledger yet")
	require.NoError(t, s.save(t.Context(), s.term))

	sendMany := func(status, times int) {
		code.Store(int32(status))
		for range times {
			_, err := s.sendNext(t.Context())
			require.ErrorContains(t, err, fmt.Sprint(status))
		}
	}
	for _, status := range []int{http.StatusFound, http.StatusUnauthorized, http.StatusNotFound, http.StatusBadGateway} {
		sendMany(status, 2*maxRefusals)
		require.NotNil(t, s.next(), status)
	}
	sendMany(http.StatusBadRequest, maxRefusals)
	require.Nil(t, s.next())
	var status pool.LeaderStatus
	s.AddStatus(&status)
	require.Contains(t, status.Problems[0].Message, "some have been dropped")
}

func TestAFullQueueBecomesASummaryInTheLedgerToo(t *testing.T) {
	s := newSender(t, &atomic.Int32{})
	s.maxBytes = 4 << 10
	for s.enqueue(s.outbox, s.newNotification(Opened, time.Now())) {
		require.NoError(t, s.save(t.Context(), s.term))
	}
	require.Greater(t, len(s.queue), 10)
	s.replaceQueue(s.outbox, s.newNotification(Summary, time.Now()))
	require.NoError(t, s.save(t.Context(), s.term))
	require.NoError(t, s.Notifier.load(t.Context(), s.term))
	require.Len(t, s.queue, 1)
	require.Contains(t, s.next().details()[0], "earlier notifications were dropped")
}

func TestADeposedLeaderSendsNothing(t *testing.T) {
	s := newSender(t, &atomic.Int32{})
	require.True(t, s.enqueue(s.outbox, s.newNotification(Incomplete, time.Now())))
	require.NoError(t, s.term.Resign(t.Context()))
	_, err := s.sendNext(t.Context())
	require.ErrorIs(t, err, ledger.ErrFenced)
}
