package externaldata

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

const (
	// maxCallBytes bounds the keys of one call, and maxAnswerBytes all the items for them.
	maxCallBytes   = 1 << 20
	maxAnswerBytes = 16 << 20
	// maxWaits bounds the calls that one Session waits for. It ends a template whose keys differ at each attempt.
	maxWaits = 256
	// unknownProviderError is Gatekeeper's system_error for a name that no valid Provider has.
	unknownProviderError = "key is not found in provider cache"
)

// ErrWaiting means that the evaluation must be abandoned, and repeated when its Session is notified.
var ErrWaiting = errors.New("the provider has not answered yet")

// Failure says why a verdict cannot be trusted.
type Failure struct {
	Code    finding.Code
	Message string
}

// Outcome is what the lookups of one attempt have come to.
type Outcome struct {
	// WaitsFor names the Provider whose answer the attempt lacks. Unless it is empty, the attempt's result means nothing.
	WaitsFor string
	// Failure is the first that a lookup has met, or zero.
	Failure Failure
	// Expires is when the first of the answers expires. It is zero if there was none.
	Expires time.Time
}

// Session is all the attempts to evaluate one constraint on one version of an object. No answer expires for a Session
// that has begun, so a template with several calls finishes however short the TTL is. It is safe for concurrent use.
type Session struct {
	providers *Providers
	fresh     freshness
	notify    func()

	mu      sync.Mutex
	outcome Outcome
	waits   int
	// awaited is the call at the Provider outcome.WaitsFor.
	awaited *call
}

// NewSession returns a Session that calls notify when an attempt that waits can be repeated.
// notify must neither block nor call into this package.
func (p *Providers) NewSession(notify func()) *Session {
	return &Session{providers: p, fresh: freshness{at: time.Now(), Options: p.options}, notify: notify}
}

type (
	sessionKey   struct{}
	forbiddenKey struct{}
)

// Attempt forgets the last attempt, and returns the context to evaluate the next one in.
func (s *Session) Attempt(ctx context.Context) context.Context {
	s.Close()
	return context.WithValue(ctx, sessionKey{}, s)
}

// FromContext returns the Session of an attempt, or nil.
func FromContext(ctx context.Context) *Session {
	s, _ := ctx.Value(sessionKey{}).(*Session)
	return s
}

// Forbid returns a context in which each lookup that has keys fails, and sends nothing.
func Forbid(ctx context.Context, why Failure) context.Context {
	return context.WithValue(ctx, forbiddenKey{}, why)
}

// IsForbidden reports whether the context comes from Forbid.
func IsForbidden(ctx context.Context) bool { return ctx.Value(forbiddenKey{}) != nil }

// Close ends the current attempt. Its call is not sent unless another Session waits for it too.
func (s *Session) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.awaited != nil {
		s.providers.endpoints[s.outcome.WaitsFor].leave(s, s.awaited)
	}
	s.outcome, s.awaited = Outcome{}, nil
}

// Outcome covers the current attempt so far.
func (s *Session) Outcome() Outcome {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.outcome
}

// Reuse reports whether a result that rests on earlier answers is still fresh, and if so counts them as this attempt's.
// expires is the Outcome.Expires of the attempt that gave the result.
func (s *Session) Reuse(expires time.Time) bool {
	if !expires.IsZero() && expires.Before(s.fresh.at) {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.expireBy(expires)
	return true
}

func (s *Session) expireBy(expires time.Time) {
	if !expires.IsZero() && (s.outcome.Expires.IsZero() || expires.Before(s.outcome.Expires)) {
		s.outcome.Expires = expires
	}
}

func (s *Session) fail(code finding.Code, format string, args ...any) error {
	message := fmt.Sprintf(format, args...)
	if s.outcome.Failure == (Failure{}) {
		s.outcome.Failure = Failure{Code: code, Message: message}
	}
	return errors.New(message)
}

// LookUp returns the result of external_data as JSON. A provider's failure is a result too, and shows in the Outcome.
// After an error the evaluation must not go on.
func LookUp(ctx context.Context, provider string, keys []string) ([]byte, error) {
	s := FromContext(ctx)
	if s == nil {
		return nil, errors.New("no provider can be called here")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	why, forbidden := ctx.Value(forbiddenKey{}).(Failure)
	e := s.providers.endpoints[provider]
	switch {
	case s.awaited != nil:
		return nil, ErrWaiting
	case len(keys) == 0:
		return (&answer{items: []item{}}).regoValue()
	case forbidden:
		return nil, s.fail(why.Code, "%s", why.Message)
	case e == nil:
		// A name that a template has computed could be any text from an object.
		if len(validation.IsDNS1123Subdomain(provider)) > 0 {
			provider = "that it asks for"
		}
		_ = s.fail(finding.ProviderFailed, "the Provider %s is not among the policies, or is invalid", provider)
		return (&answer{status: http.StatusBadRequest, systemError: unknownProviderError}).regoValue()
	case keyBytes(keys) > maxCallBytes:
		return nil, s.fail(finding.NotEvaluated, "its keys for the Provider %s are larger than the limit of %d MiB",
			provider, maxCallBytes>>20)
	case s.waits > maxWaits:
		return nil, s.fail(finding.NotEvaluated, "it needs more than the limit of %d answers from providers for one object", maxWaits)
	}
	a, queued := e.lookUp(s, keys)
	switch {
	case a == nil:
		s.outcome.WaitsFor, s.awaited = provider, queued
		s.waits++
		return nil, ErrWaiting
	case a.bytes() > maxAnswerBytes:
		return nil, s.fail(finding.ProviderFailed, "the answers of the Provider %s to one call are larger than the limit of %d MiB",
			provider, maxAnswerBytes>>20)
	case a.failure != "":
		_ = s.fail(finding.ProviderFailed, "the Provider %s has failed: %s", provider, a.failure)
	default:
		s.expireBy(a.received.Add(s.fresh.TTL))
	}
	return a.regoValue()
}
