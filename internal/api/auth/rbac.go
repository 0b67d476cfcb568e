package auth

import (
	"context"
	"net/http"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/cache"
)

// RBACGrant is the --grant that lets every Kubernetes user read the findings on what they may list.
const RBACGrant = API + "=rbac"

// rbac is a Guard's state for RBACGrant.
type rbac struct {
	// reviews is not the Guard's own, because it also accepts tokens for other audiences.
	reviews   *reviewCache
	decisions *decisionCache
}

// EnableRBAC gives the Guard what it needs for RBACGrant. It must be called before the first request.
func (g *Guard) EnableRBAC(tokens Review, access AccessReview) {
	g.rbac = &rbac{
		reviews:   newReviewCache(tokens),
		decisions: &decisionCache{review: access, known: cache.NewLRUExpireCache(decisionCacheSize)},
	}
}

// HideFromViewers guards a route that otherwise needs no token, but would show a team what RBACGrant hides from it.
func (g *Guard) HideFromViewers(next http.Handler) http.Handler {
	if g.rbac == nil {
		return next
	}
	return g.Require(func(*http.Request) string { return API }, func(w http.ResponseWriter, r *http.Request) {
		if ViewerOf(r.Context()) == nil {
			next.ServeHTTP(w, r)
		} else {
			refuse(w, http.StatusForbidden, "only someone who may list everything in the cluster can read this")
		}
	})
}

// viewerOf returns nil unless RBACGrant is given, and the request has the token of a Kubernetes user.
func (g *Guard) viewerOf(r *http.Request) (*Viewer, error) {
	token, digest := tokenOf(r)
	if g.rbac == nil || token == "" {
		return nil, nil
	}
	user, err := g.rbac.reviews.userOf(r.Context(), token, digest)
	if user.Username == "" {
		return nil, err
	}
	return g.rbac.decisions.viewer(user), nil
}

// serveViewer passes a request on with its Viewer. Someone who may list everything needs none.
func serveViewer(w http.ResponseWriter, r *http.Request, viewer *Viewer, next http.HandlerFunc) {
	everything := Access{Resource: schema.GroupResource{Group: "*", Resource: "*"}}
	switch allowed, err := viewer.Allowed(r.Context(), map[Access]bool{everything: true}); {
	case err != nil:
		refuse(w, http.StatusServiceUnavailable, err.Error())
	case allowed[everything]:
		next(w, r)
	default:
		next(w, r.WithContext(context.WithValue(r.Context(), viewerKey{}, viewer)))
	}
}
