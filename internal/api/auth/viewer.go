package auth

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/singleflight"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/cache"
)

const (
	// allowedTTL is the longest time for which a withdrawn permission still shows findings.
	allowedTTL = 30 * time.Second
	// A denial is kept for longer the more of them a request has needed, so that one open page causes about
	// deniedReviewRate reviews a second in a cluster of any size.
	minDeniedTTL, maxDeniedTTL = 10 * time.Second, 5 * time.Minute
	deniedReviewRate           = 25
	decisionCacheSize          = 200_000
	concurrentReviews          = 16
	// permissionsTimeout ends a request that needs very many reviews. The next one goes on from the decisions so far.
	permissionsTimeout = 20 * time.Second
)

// ErrPermissionsUnknown means that nothing can be shown, because the API server has not said what the caller may list.
var ErrPermissionsUnknown = errors.New("your permissions cannot be checked at the moment")

// Access is the permission to list a resource in a namespace, or with an empty one in the whole cluster.
type Access struct {
	Resource  schema.GroupResource
	Namespace string
}

// AccessReview asks the API server whether a user has an Access.
type AccessReview func(ctx context.Context, user User, access Access) (bool, error)

// Viewer is a caller who may see only the findings on what they may list.
type Viewer struct {
	user      User
	id        [sha256.Size]byte
	decisions *decisionCache
}

type viewerKey struct{}

// ViewerOf returns the Viewer of a request's context, or nil if the caller may see everything.
func ViewerOf(ctx context.Context) *Viewer {
	viewer, _ := ctx.Value(viewerKey{}).(*Viewer)
	return viewer
}

// Name is the Kubernetes user's.
func (v *Viewer) Name() string { return v.user.Username }

// Allowed says which of the wanted accesses the viewer has. It asks about a namespace only if the whole cluster is denied.
func (v *Viewer) Allowed(ctx context.Context, wanted map[Access]bool) (map[Access]bool, error) {
	ctx, cancel := context.WithTimeout(ctx, permissionsTimeout)
	defer cancel()
	wide, narrow := map[Access]bool{}, map[Access]bool{}
	for access := range wanted {
		wide[Access{Resource: access.Resource}] = true
	}
	everywhere, err := v.decide(ctx, wide)
	if err != nil {
		return nil, err
	}
	for access := range wanted {
		if access.Namespace != "" && !everywhere[Access{Resource: access.Resource}] {
			narrow[access] = true
		}
	}
	allowed, err := v.decide(ctx, narrow)
	for access := range wanted {
		allowed[access] = allowed[access] || everywhere[Access{Resource: access.Resource}]
	}
	return allowed, err
}

func (v *Viewer) decide(ctx context.Context, wanted map[Access]bool) (map[Access]bool, error) {
	deniedTTL := min(max(time.Duration(len(wanted))*time.Second/deniedReviewRate, minDeniedTTL), maxDeniedTTL)
	var mu sync.Mutex
	decided := make(map[Access]bool, len(wanted))
	set := func(access Access, allowed bool) {
		mu.Lock()
		defer mu.Unlock()
		decided[access] = allowed
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(concurrentReviews)
	for access := range wanted {
		if allowed, known := v.decisions.known.Get(decisionKey{v.id, access}); known {
			set(access, allowed.(bool))
			continue
		}
		group.Go(func() error {
			allowed, err := v.decisions.ask(ctx, v, access, deniedTTL)
			set(access, allowed)
			return err
		})
	}
	if group.Wait() != nil {
		// The cause is in the pool's log. It may name the API server's address, or a namespace.
		return decided, ErrPermissionsUnknown
	}
	return decided, nil
}

// decisionCache remembers the results of an AccessReview, for all viewers.
type decisionCache struct {
	review   AccessReview
	known    *cache.LRUExpireCache
	inFlight singleflight.Group
}

type decisionKey struct {
	viewer [sha256.Size]byte
	access Access
}

func (c *decisionCache) viewer(user User) *Viewer {
	encoded, _ := json.Marshal(user)
	return &Viewer{user: user, id: sha256.Sum256(encoded), decisions: c}
}

func (c *decisionCache) ask(ctx context.Context, v *Viewer, access Access, deniedTTL time.Duration) (bool, error) {
	if err := ctx.Err(); err != nil {
		return false, err
	}
	key := decisionKey{v.id, access}
	allowed, err, _ := c.inFlight.Do(fmt.Sprintf("%x %q", key.viewer, access), func() (any, error) {
		allowed, err := c.review(context.WithoutCancel(ctx), v.user, access)
		if err == nil && allowed {
			c.known.Add(key, true, allowedTTL)
		} else if err == nil {
			// The jitter spreads the next reviews over many requests.
			c.known.Add(key, false, deniedTTL/2+rand.N(deniedTTL/2))
		}
		return allowed, err
	})
	return allowed.(bool), err
}
