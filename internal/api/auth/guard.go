// Package auth decides who may read the API, download each bundle and run previews. It also reads token and certificate files.
//
// With no grants, everyone may read everything, and callers must check that this is acceptable for their listener.
// Tokens never appear in an error or a log.
package auth

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
)

// The scopes other than those of bundles.
const (
	// API covers the web page, and every route that only reads the pool.
	API = "api"
	// Preview is a separate scope, because a previewed policy can print any object that it reads.
	Preview = "preview"
)

// Bundle returns the scope of a bundle.
func Bundle(name string) string { return "bundle:" + name }

// ProxiedHeader stands in for Authorization, which the API server removes from the requests that it passes on to a Service.
const ProxiedHeader = "X-Shardkeeper-Authorization"

// maxTokenBytes is above any ServiceAccount token's length.
const maxTokenBytes = 16 << 10

// Grant gives a scope to the holders of some tokens, or to a ServiceAccount.
type Grant struct {
	// Scope is API, Preview, a Bundle, or Bundle("*").
	Scope string
	// One of these is set, unless it is RBACGrant.
	tokens *TokenFile
	user   string
}

// ParseGrant parses SCOPE=WHO. If WHO is a token file, the file must hold a token.
func ParseGrant(text string) (Grant, error) {
	if text == RBACGrant {
		return Grant{Scope: API}, nil
	}
	const pattern = `^(api|preview|bundle:[^=]+)=(?:token-file:(.+)|serviceaccount:([a-z0-9-]+)[/:]([a-z0-9.-]+))$`
	parts := regexp.MustCompile(pattern).FindStringSubmatch(text)
	if parts == nil {
		return Grant{}, errors.New("--grant must be api=WHO, preview=WHO or bundle:NAME=WHO, " +
			"where WHO is token-file:PATH or serviceaccount:NAMESPACE/NAME; or " + RBACGrant)
	}
	if parts[2] == "" {
		return Grant{Scope: parts[1], user: "system:serviceaccount:" + parts[3] + ":" + parts[4]}, nil
	}
	tokens := NewTokenFile(parts[2])
	if _, err := tokens.First(); err != nil {
		return Grant{}, fmt.Errorf("--grant: %w", err)
	}
	return Grant{Scope: parts[1], tokens: tokens}, nil
}

// Guard checks requests against grants. It is safe for concurrent use.
type Guard struct {
	// LocalPreviews lets anyone run previews if there are no grants. Set it only for a server behind LocalOnly.
	LocalPreviews bool

	grants  []Grant
	reviews *reviewCache
	// rbac is nil without RBACGrant.
	rbac *rbac
}

// NewGuard returns a Guard.
func NewGuard(grants []Grant, review Review) *Guard {
	return &Guard{grants: grants, reviews: newReviewCache(review)}
}

// Scopes is what a caller has been granted.
type Scopes []string

// Has reports whether the scopes include one, by name or through Bundle("*").
func (s Scopes) Has(scope string) bool {
	return slices.Contains(s, scope) || (strings.HasPrefix(scope, Bundle("")) && slices.Contains(s, Bundle("*")))
}

// Handler serves a request from an authenticated caller.
type Handler func(w http.ResponseWriter, r *http.Request, scopes Scopes)

// Authenticated passes on the requests of callers that have any grant.
func (g *Guard) Authenticated(next Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if scopes, err := g.scopesOf(r); len(scopes) > 0 {
			next(w, r, scopes)
		} else {
			refuseToken(w, err)
		}
	}
}

// refuseToken takes the error of scopesOf.
func refuseToken(w http.ResponseWriter, err error) {
	switch {
	case errors.Is(err, errNoGrant):
		refuse(w, http.StatusForbidden, err.Error())
	case err != nil:
		refuse(w, http.StatusServiceUnavailable, "the token cannot be checked at the moment")
	default:
		w.Header().Set("WWW-Authenticate", "Bearer")
		refuse(w, http.StatusUnauthorized, "a valid bearer token is required")
	}
}

// Require passes on the requests of callers that have the scope which the request needs. Under RBACGrant it also passes on
// any Kubernetes user's request for the scope API, and next must then obey ViewerOf.
func (g *Guard) Require(scope func(*http.Request) string, next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		needed := scope(r)
		scopes, err := g.scopesOf(r)
		if scopes.Has(needed) {
			next(w, r)
			return
		}
		switch viewer, viewerErr := g.viewerOf(r); {
		case viewer != nil && needed == API:
			g.serveViewer(w, r, viewer, next)
		case viewer == nil && len(scopes) == 0:
			refuseToken(w, cmp.Or(viewerErr, err))
		case needed == Preview:
			refuse(w, http.StatusForbidden, "a preview needs a token that the pool has a --grant preview=WHO for")
		default:
			refuse(w, http.StatusForbidden, errNoGrant.Error())
		}
	}
}

// AllowsAPI reports whether Require would pass on a request for the scope API.
func (g *Guard) AllowsAPI(r *http.Request) bool {
	if scopes, _ := g.scopesOf(r); scopes.Has(API) {
		return true
	}
	viewer, _ := g.viewerOf(r)
	return viewer != nil
}

var errNoGrant = errors.New("no --grant lets this token read that")

// refuse writes the JSON of an api.ErrorResponse. Importing that package would make bundle servers depend on the audit.
func refuse(w http.ResponseWriter, code int, message string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	fmt.Fprintf(w, "{\"error\":%q,\"complete\":false}\n", message)
}

// tokenOf returns "" if the request has no bearer token.
func tokenOf(r *http.Request) (string, tokenDigest) {
	scheme, token, _ := strings.Cut(cmp.Or(r.Header.Get(ProxiedHeader), r.Header.Get("Authorization")), " ")
	if token = strings.TrimSpace(token); !strings.EqualFold(scheme, "Bearer") || len(token) > maxTokenBytes {
		return "", tokenDigest{}
	}
	return token, sha256.Sum256([]byte(token))
}

// scopesOf returns the scopes of a request's token. The error explains an empty result, and means nothing otherwise.
func (g *Guard) scopesOf(r *http.Request) (scopes Scopes, err error) {
	if len(g.grants) == 0 && g.LocalPreviews {
		return Scopes{API, Preview, Bundle("*")}, nil
	} else if len(g.grants) == 0 {
		return Scopes{API, Bundle("*")}, nil
	}
	token, digest := tokenOf(r)
	if token == "" {
		return nil, nil
	}
	for _, grant := range g.grants {
		if grant.tokens != nil && grant.tokens.contains(digest) {
			scopes = append(scopes, grant.Scope)
		}
	}
	if len(scopes) > 0 || !slices.ContainsFunc(g.grants, func(grant Grant) bool { return grant.user != "" }) {
		return scopes, nil
	}
	user, err := g.reviews.userOf(r.Context(), token, digest)
	if user.Username == "" {
		return nil, err
	}
	for _, grant := range g.grants {
		if grant.user == user.Username {
			scopes = append(scopes, grant.Scope)
		}
	}
	return scopes, errNoGrant
}
