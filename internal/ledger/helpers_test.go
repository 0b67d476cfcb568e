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

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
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

// securedRedis starts a Redis that requires TLS, and has the ACL user from docs/ledger.md.
func securedRedis(t *testing.T, bed *testbed.Sandbox) Options {
	manual := must(os.ReadFile(filepath.Join(testbed.Root(), "docs", "ledger.md")))(t)
	user := regexp.MustCompile(`(?s)user shardkeeper on .*?\n` + "```").FindString(string(manual))
	user = strings.NewReplacer("PASSWORD", password, "\n", " ", "```", "").Replace(user)
	certFile, keyFile, err := bed.Certificate("redis")
	require.NoError(t, err)
	server := must(bed.StartRedis(t.Context(), "port 0", "tls-port PORT", "tls-cert-file "+certFile, "tls-key-file "+keyFile,
		"tls-auth-clients no", "user default off", user))(t)
	trusted := &tls.Config{RootCAs: x509.NewCertPool()}
	trusted.RootCAs.AppendCertsFromPEM(must(os.ReadFile(certFile))(t))
	return Options{URL: "rediss://shardkeeper@" + testbed.Loopback(server.Port), Password: password, TLS: trusted}
}

// fixture is a pool with a leader, and one worker that holds the one slice.
type fixture struct {
	t *testing.T
	*Ledger
	term    *Term
	session *Session
	claim   Claim
	feed    Feed
}

func things() object.Kind { return object.Kind{Group: "example.com", Version: "v1", Kind: "Thing"} }

func newFixture(t *testing.T, l *Ledger) *fixture {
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
