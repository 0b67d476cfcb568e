package auth

import (
	"context"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/cache"

	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

// RBACGrant is the --grant that lets every Kubernetes user read the findings on what they may list.
const RBACGrant = API + "=rbac"

// recheckInterval is how often a request that goes on is checked again. Most checks are answered from a cache.
const recheckInterval = 5 * time.Second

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
func (g *Guard) serveViewer(w http.ResponseWriter, r *http.Request, viewer *Viewer, next http.HandlerFunc) {
	unrestricted, err := viewer.mayListEverything(r.Context())
	if err != nil {
		refuse(w, http.StatusServiceUnavailable, err.Error())
		return
	}
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	// A watch must not outlast its token, or the permission to see everything.
	go func() {
		defer cancel()
		for allowed := true; allowed && loop.Sleep(ctx, recheckInterval); {
			current, _ := g.viewerOf(r)
			if allowed = current != nil && current.id == viewer.id; allowed && unrestricted {
				allowed, _ = current.mayListEverything(ctx)
			}
		}
	}()
	if unrestricted {
		next(w, r.WithContext(ctx))
	} else {
		next(w, r.WithContext(context.WithValue(ctx, viewerKey{}, viewer)))
	}
}

func (v *Viewer) mayListEverything(ctx context.Context) (bool, error) {
	everything := Access{Resource: schema.GroupResource{Group: "*", Resource: "*"}}
	allowed, err := v.Allowed(ctx, map[Access]bool{everything: true})
	return allowed[everything], err
}
