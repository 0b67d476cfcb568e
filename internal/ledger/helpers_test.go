package ledger

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

const password = "s3cret/+"

// backend opens a pool on one sort of Redis.
type backend func(t *testing.T, pool string) *Ledger

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		require.NoError(t, err)
		return value
	}
}

func opener(options Options) backend {
	return func(t *testing.T, pool string) *Ledger {
		options.Pool = pool
		l := must(Open(options))(t)
		t.Cleanup(l.Close)
		return l
	}
}

func embedded(t *testing.T, _ string) *Ledger {
	l := NewEmbedded()
	t.Cleanup(l.Close)
	return l
}

func sentinelURL(sentinel *testbed.Redis) string {
	return sentinel.URL() + "?master_name=" + testbed.SentinelMaster
}

func always[T any](value T) func() T { return func() T { return value } }

// documentedUsers returns the ACL lines in docs/ledger.md: that for Redis, and that for Sentinels.
func documentedUsers(t *testing.T) []string {
	manual := must(os.ReadFile(filepath.Join(testbed.Root(), "docs", "ledger.md")))(t)
	users := regexp.MustCompile(`(?s)user shardkeeper on .*?\n`+"```").FindAllString(string(manual), -1)
	for i, user := range users {
		users[i] = strings.NewReplacer("PASSWORD", password, "\n", " ", "```", "").Replace(user)
	}
	return users
}

// onlyTLS returns the configuration of a server that speaks only TLS, and trusts its own certificate.
func onlyTLS(certFile, keyFile string, more ...string) []string {
	return append(more, "port 0", "tls-port PORT", "tls-cert-file "+certFile, "tls-key-file "+keyFile, "tls-auth-clients no",
		"tls-ca-cert-file "+certFile)
}

func trusting(t *testing.T, certFiles ...string) func() *tls.Config {
	trusted := &tls.Config{RootCAs: x509.NewCertPool()}
	for _, certFile := range certFiles {
		trusted.RootCAs.AppendCertsFromPEM(must(os.ReadFile(certFile))(t))
	}
	return always(trusted)
}

// securedRedis starts a Redis that requires TLS, and has the ACL user from docs/ledger.md.
func securedRedis(t *testing.T, bed *testbed.Sandbox) Options {
	certFile, keyFile, err := bed.Certificate("redis")
	require.NoError(t, err)
	server := must(bed.StartRedis(t.Context(), onlyTLS(certFile, keyFile, "user default off", documentedUsers(t)[0])...))(t)
	return Options{URL: "rediss://shardkeeper@" + testbed.Loopback(server.Port), Password: always(password), TLS: trusting(t, certFile)}
}

// fixture is a pool with a leader, and one worker that holds the one slice.
type fixture struct {
	t testing.TB
	*Ledger
	term    *Term
	session *Session
	claim   Claim
	feed    Feed
}

func things() object.Kind { return object.Kind{Group: "example.com", Version: "v1", Kind: "Thing"} }

func newFixture(t testing.TB, l *Ledger) *fixture {
	f := &fixture{t: t, Ledger: l, claim: Claim{Kind: things(), ShardEpoch: "epoch", StreamEpoch: "stream epoch"}}
	state := f.state()
	f.feed = Feed{Incarnation: state.Incarnation, Stream: things().String(), Token: "feed"}
	f.term = must(l.BeginTerm(t.Context(), state, "leader"))(t)
	f.session = must(l.Join(t.Context(), state.Incarnation, "worker", 0))(t)
	f.publish(func(*Publication) {})
	return f
}

func (f *fixture) state() State {
	return must(f.Read(f.t.Context(), State{}, ReadOptions{Policies: true, Pool: true}))(f.t)
}

func (f *fixture) publish(edit func(*Publication)) {
	p := Publication{
		Replaces: f.state().Revision, Plan: []byte("plan"), PoliciesDigest: "digest", Policies: []byte("policies"),
		Epochs:  []string{"epoch"},
		Streams: []Stream{{Kind: things(), Epoch: "stream epoch", Audited: true, Feed: "feed", FeedSynced: true}},
	}
	edit(&p)
	require.NoError(f.t, f.term.Publish(f.t.Context(), p))
}

func (f *fixture) commit(writes ...Write) error {
	return f.session.Commit(f.t.Context(), f.claim, writes)
}

func (f *fixture) findings(query FindingsQuery) (all []finding.Finding) {
	query.Incarnation, query.Kind = f.feed.Incarnation, things().GroupKind()
	require.NoError(f.t, f.Findings(f.t.Context(), query, func(stored StoredRecord) bool {
		for _, found := range stored.Findings {
			found.Constraint.Name = stored.Constraint
			all = append(all, found)
		}
		return true
	}))
	return all
}

func (f *fixture) messages() (all []string) {
	for _, found := range f.findings(FindingsQuery{}) {
		all = append(all, found.Message)
	}
	return all
}

func record(constraint string, messages ...string) finding.Record {
	r := finding.Record{Constraint: constraint}
	for _, message := range messages {
		r.Results = append(r.Results, finding.Result{
			EnforcementAction: finding.Actions()[len(message)%4], Message: message,
			Details: json.RawMessage(`{}`), Error: len(message)%3 == 0,
		})
		r.Digest = string(object.Sum([]byte(strings.Join(messages, "|"))))
	}
	return r
}

// writeOf writes one record, and of a feed entry, on an object.
func writeOf(name string, messages ...string) Write {
	key := object.Key{Namespace: "shop", Name: name}
	raw := object.NewRaw(key, []byte(strings.Join(messages, "|")+"."))
	return Write{Key: key, Records: []finding.Record{record("rule", messages...)}, Feed: &raw}
}
