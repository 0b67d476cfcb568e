package externaldata

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/test/testbed"
)

type fixture struct {
	*testbed.Provider
	t         *testing.T
	client    *Client
	spec      Spec
	providers *Providers
}

func newFixture(t *testing.T, handler testbed.ProviderHandler) *fixture {
	f := &fixture{Provider: testbed.StartProvider(t, handler), t: t}
	var err error
	f.client, err = NewClient(f.CertDir)
	require.NoError(t, err)
	f.spec = Spec{URL: f.URL + "/?token=credential", Timeout: 60, CABundle: testbed.CABundle(f.Certificate())}
	return f.withTTL(time.Hour)
}

func (f *fixture) withTTL(ttl time.Duration) *fixture {
	require.NoError(f.t, f.spec.Validate())
	f.providers = f.client.Providers(map[string]Spec{"p": f.spec}, Options{TTL: ttl})
	return f
}

type reply struct {
	value string
	err   error
	Outcome
}

// ask queues all the calls before it lets any be sent, and repeats each until it has its answer.
func (f *fixture) ask(calls ...[]string) []reply {
	e := f.providers.endpoints["p"]
	holdSenders := func(n int) {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.senders += n
		e.startSenders()
	}
	replies, sessions, answered := make([]reply, len(calls)), make([]*Session, len(calls)), make(chan int, len(calls))
	waiting := 0
	attempt := func(i int) {
		value, err := LookUp(sessions[i].Attempt(f.t.Context()), "p", calls[i])
		if replies[i] = (reply{string(value), err, sessions[i].Outcome()}); errors.Is(err, ErrWaiting) {
			waiting++
		}
	}
	holdSenders(maxRequests)
	for i := range calls {
		sessions[i] = f.providers.NewSession(func() { answered <- i })
		attempt(i)
	}
	holdSenders(-maxRequests)
	for ; waiting > 0; waiting-- {
		attempt(<-answered)
	}
	return replies
}

func (f *fixture) askOne(keys ...string) reply { return f.ask(keys)[0] }

func numbered(n int) (calls [][]string) {
	for i := range n {
		calls = append(calls, []string{fmt.Sprint("key-", i)})
	}
	return calls
}

func responding(status int, body string) testbed.ProviderHandler {
	return func(w http.ResponseWriter, _ *http.Request, _ []string) {
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

func TestRegoGetsGatekeepersValue(t *testing.T) {
	f := newFixture(t, nil)
	for i, c := range []struct {
		status              int
		body, want, failure string
	}{
		{200, `{"response": {"items": [{"key": "a", "value": {"n": 1.0, "big": 12345678901234567890}}, {"key": "b", "error": "no"},
			{"key": "c"}]}}`,
			`{"responses":[["a",{"big":12345678901234567000,"n":1}],["c",null]],"errors":[["b","no"]],"status_code":200,"system_error":""}`,
			""},
		{200, `{"response": {}}`, `{"responses":[],"errors":[],"status_code":200,"system_error":""}`, ""},
		{200, `{"response": {"systemError": "private", "items": [{"key": "a", "value": 1}]}}`,
			`{"responses":[["a",1]],"errors":[],"status_code":200,"system_error":"private"}`, "a systemError"},
		{503, `{"response": {}}`, `{"responses":[],"errors":[],"status_code":503,"system_error":""}`, "status 503"},
		{200, `{}`, `{"responses":[],"errors":[],"status_code":200,"system_error":""}`, "no ProviderResponse"},
		{502, `private`, `{"responses":null,"errors":null,"status_code":500,"system_error":` +
			`"failed to unmarshal external data response: invalid character 'p' looking for beginning of value"}`, "status 502"},
	} {
		f.Handle(responding(c.status, c.body))
		got := f.askOne(fmt.Sprint("private-", i))
		require.Equal(t, c.want, got.value)
		require.Equal(t, c.failure == "", got.Failure == Failure{}, got.Failure)
		require.Contains(t, got.Failure.Message, c.failure)
		require.NotContains(t, got.Failure.Message, "private")
	}
	sent := len(f.Requests())
	require.JSONEq(t, `{"responses":[],"errors":[],"status_code":0,"system_error":""}`, f.askOne().value)
	session := f.providers.NewSession(nil)
	value, err := LookUp(session.Attempt(t.Context()), "other", []string{"a"})
	require.NoError(t, err)
	require.JSONEq(t, `{"responses":null,"errors":null,"status_code":400,"system_error":"key is not found in provider cache"}`,
		string(value))
	require.Contains(t, session.Outcome().Failure.Message, "the Provider other is not among the policies")
	require.Len(t, f.Requests(), sent)
}

func TestKeysAreBatchedAndCachedUntilTheyExpireOrTheProviderChanges(t *testing.T) {
	f := newFixture(t, testbed.Rejecting("key-7"))
	f.ask(slices.Concat(numbered(250), numbered(250))...)
	require.Len(t, f.Requests(), 3)
	require.Len(t, slices.Concat(f.Requests()...), 250)

	got := f.withTTL(time.Hour).askOne("key-9", "key-7", "key-1")
	require.JSONEq(t,
		`{"responses":[["key-9","signed"],["key-1","signed"]],"errors":[["key-7","unsigned"]],"status_code":200,"system_error":""}`,
		got.value)
	require.Len(t, f.Requests(), 3)
	require.Equal(t, got.Expires, f.askOne("new", "key-9", "key-7", "key-1").Expires, "an answer is as old as its oldest part")
	require.Equal(t, []string{"new"}, f.Requests()[3])

	f.withTTL(0).askOne("key-1")
	require.Len(t, f.Requests(), 5)
	f.spec.Timeout++
	f.withTTL(time.Hour).askOne("key-1")
	require.Len(t, f.Requests(), 6)
}

// The oracle is the provider's answer to each call alone.
func TestSharingARequestChangesNoAnswer(t *testing.T) {
	echo := func(keys []string) (items []testbed.ProviderItem) {
		for _, key := range keys {
			items = append(items, testbed.ProviderItem{Key: key, Value: key + "!"})
		}
		return items
	}
	for name, provide := range map[string]func(keys []string) (string, []testbed.ProviderItem){
		"plain": func(keys []string) (string, []testbed.ProviderItem) { return "", echo(keys) },
		"one key fails the request": func(keys []string) (string, []testbed.ProviderItem) {
			if slices.Contains(keys, "k3") {
				return "k3 is bad", nil
			}
			return "", echo(keys)
		},
		"it rewrites a key": func(keys []string) (string, []testbed.ProviderItem) {
			return "", echo(strings.Fields(strings.ReplaceAll(strings.Join(keys, " "), "k3", "registry/k3")))
		},
		"it omits a key": func(keys []string) (string, []testbed.ProviderItem) {
			return "", echo(slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return key == "k3" }))
		},
		"it answers three keys at most": func(keys []string) (string, []testbed.ProviderItem) { return "", echo(keys[:min(3, len(keys))]) },
	} {
		f := newFixture(t, func(w http.ResponseWriter, _ *http.Request, keys []string) {
			systemError, items := provide(keys)
			testbed.WriteProviderResponse(w, systemError, items...)
		})
		random, calls := rand.New(rand.NewPCG(1, 2)), make([][]string, 40)
		for i := range calls {
			for range 1 + random.IntN(3) {
				calls[i] = append(calls[i], fmt.Sprint("k", random.IntN(12)))
			}
		}
		for i, got := range f.ask(calls...) {
			systemError, items := provide(calls[i])
			pairs := [][]any{}
			for _, item := range items {
				pairs = append(pairs, []any{item.Key, item.Value})
			}
			want, err := json.Marshal(map[string]any{
				"responses": pairs, "errors": []any{}, "status_code": 200, "system_error": systemError,
			})
			require.NoError(t, err)
			require.JSONEq(t, string(want), got.value, "%s: %v", name, calls[i])
			require.Equal(t, systemError == "", got.Failure == Failure{}, name)
		}
	}
}

func TestAProviderThatHangsIsNotAskedForEachObject(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testbed.Hanging)
	f.spec.Timeout = 1
	for _, got := range f.withTTL(time.Hour).ask(numbered(1000)...) {
		require.Equal(t, "the Provider p has failed: it has not answered within 1s (spec.timeout)", got.Failure.Message)
	}
	require.LessOrEqual(t, len(f.Requests()), outageRequests+2*maxRequests)
	f.Handle(testbed.Rejecting())
	testbed.Eventually(t, func() error {
		if failure := f.askOne("key-1").Failure; failure != (Failure{}) {
			return errors.New(failure.Message)
		}
		return nil
	})
}

func TestAnswersAndTheCacheAreBounded(t *testing.T) {
	value := strings.Repeat("x", 3<<20)
	f := newFixture(t, func(w http.ResponseWriter, r *http.Request, keys []string) {
		for len(keys) > 1 && r.Context().Err() == nil {
			_, _ = io.WriteString(w, value)
		}
		testbed.WriteProviderResponse(w, "", testbed.ProviderItem{Key: keys[0], Value: value})
	})
	require.Contains(t, f.askOne("never", "ends").Failure.Message, "larger than the limit of 4 MiB")
	for _, got := range f.ask(numbered(12)...) {
		require.Zero(t, got.Failure)
		require.Greater(t, len(got.value), len(value))
	}
	require.InDelta(t, cacheBytes-len(value)/2, f.client.Stats()["p"].CacheBytes, float64(len(value)/2))
	require.ErrorContains(t, f.askOne(value).err, "keys for the Provider p are larger than the limit")
	f.askOne("repeated")
	require.ErrorContains(t, f.askOne(slices.Repeat([]string{"repeated"}, 6)...).err, "to one call are larger than the limit")
	f.Handle(responding(http.StatusOK, `{"response": {"items": [{}`+strings.Repeat(",{}", 1<<20)+`]}}`))
	require.Contains(t, f.askOne("tiny items").Failure.Message, "too many values")
}

func TestOnlyTheProviderItselfIsCalled(t *testing.T) {
	elsewhere := testbed.StartProvider(t, testbed.Rejecting())
	f := newFixture(t, func(w http.ResponseWriter, r *http.Request, _ []string) {
		http.Redirect(w, r, elsewhere.URL, http.StatusTemporaryRedirect)
	})
	require.Contains(t, f.askOne("a").Failure.Message, "a redirect")
	require.Empty(t, elsewhere.Requests())

	other, err := f.client.certificate.load()
	require.NoError(t, err)
	f.spec.CABundle = testbed.CABundle(other.Leaf)
	require.Contains(t, f.withTTL(0).askOne("a").Failure.Message, "is not signed by spec.caBundle")
	require.Len(t, f.Requests(), 1)

	f.Close()
	failure := f.askOne("b").Failure.Message
	require.Contains(t, failure, "it cannot be reached")
	require.NotContains(t, failure, "credential")

	for want, spec := range map[string]Spec{
		"spec.url":      {URL: "http://127.0.0.1", CABundle: f.spec.CABundle},
		"spec.timeout":  {URL: f.URL, Timeout: -1, CABundle: f.spec.CABundle},
		"spec.caBundle": {URL: f.URL},
	} {
		require.ErrorContains(t, spec.Validate(), want)
	}
}

func TestTheClientCertificateIsFollowed(t *testing.T) {
	f := newFixture(t, testbed.Rejecting())
	f.askOne("a")
	require.Equal(t, "first", f.ClientName())
	require.NoError(t, os.WriteFile(filepath.Join(f.CertDir, "tls.key"), []byte("half written"), 0o600))
	require.Zero(t, f.askOne("b").Failure)
	_, err := NewClient(f.CertDir)
	require.Error(t, err)
	f.RenewClientCertificate(t, "second")
	f.askOne("c")
	require.Equal(t, "second", f.ClientName())

	f.client = &Client{}
	require.Contains(t, f.withTTL(0).askOne("d").Failure.Message, "--cert-dir")
}

func TestACallThatNobodyWaitsForIsNotSent(t *testing.T) {
	f := newFixture(t, testbed.Rejecting())
	e, session := f.providers.endpoints["p"], f.providers.NewSession(nil)
	e.senders = maxRequests
	_, err := LookUp(session.Attempt(t.Context()), "p", []string{"withdrawn"})
	require.ErrorIs(t, err, ErrWaiting)
	session.Close()
	e.senders = 0
	f.askOne("wanted")
	require.Equal(t, [][]string{{"wanted"}}, f.Requests())
}
