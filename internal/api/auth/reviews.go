package auth

import (
	"context"
	"crypto/sha256"
	"errors"
	"time"

	"github.com/lestrrat-go/jwx/v3/jwt"
	"golang.org/x/sync/singleflight"
	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/apimachinery/pkg/util/cache"
)

const (
	// How long the result of a TokenReview is used before the token is reviewed again.
	acceptedTTL = time.Minute
	rejectedTTL = 10 * time.Second
	// idleTTL is how long after its last use an accepted token is remembered, for an outage.
	idleTTL = time.Hour
	// reviewWait is how long a remembered token waits for its review, which hangs in some outages.
	reviewWait      = 2 * time.Second
	reviewCacheSize = 8192
)

// User is a Kubernetes user.
type User = authenticationv1.UserInfo

// Review returns the user that a token belongs to, or one without a name if the token is not valid.
type Review func(ctx context.Context, token string) (User, error)

// ErrOutage is wrapped by the error of a Review if the API server is down, as opposed to refusing the review.
var ErrOutage = errors.New("the API server is unavailable")

// reviewCache remembers the results of a Review. During an outage it keeps accepting the tokens that it last accepted, until
// they expire, so that readers keep the last whole state. It never accepts a new one then, since that may have been revoked.
type reviewCache struct {
	review Review
	// These are apart, so that a flood of invalid tokens cannot evict the valid ones.
	accepted, rejected *cache.LRUExpireCache
	inFlight           singleflight.Group
}

type tokenDigest = [sha256.Size]byte

// acceptedToken is a token that the latest answered review has accepted.
type acceptedToken struct {
	user User
	// expiresAt is zero if the token does not say.
	expiresAt, reviewAt time.Time
}

func newReviewCache(review Review) *reviewCache {
	return &reviewCache{
		review: review, accepted: cache.NewLRUExpireCache(reviewCacheSize), rejected: cache.NewLRUExpireCache(reviewCacheSize),
	}
}

// userOf returns a user without a name if the token is not valid.
func (c *reviewCache) userOf(ctx context.Context, token string, digest tokenDigest) (User, error) {
	if _, rejected := c.rejected.Get(digest); rejected {
		return User{}, nil
	}
	var impatient <-chan time.Time
	last, remembered := c.remembered(digest)
	if remembered && time.Now().Before(last.reviewAt) {
		return last.user, nil
	} else if remembered {
		impatient = time.After(reviewWait)
	}
	results := c.inFlight.DoChan(string(digest[:]), func() (any, error) { return c.refresh(context.WithoutCancel(ctx), token, digest) })
	select {
	case result := <-results:
		return result.Val.(User), result.Err
	case <-impatient:
		return last.user, nil
	}
}

func (c *reviewCache) remembered(digest tokenDigest) (acceptedToken, bool) {
	value, _ := c.accepted.Get(digest)
	last, found := value.(acceptedToken)
	return last, found && (last.expiresAt.IsZero() || time.Now().Before(last.expiresAt))
}

func (c *reviewCache) refresh(ctx context.Context, token string, digest tokenDigest) (User, error) {
	user, err := c.review(ctx, token)
	switch last, remembered := c.remembered(digest); {
	case errors.Is(err, ErrOutage) && remembered:
		last.reviewAt = time.Now().Add(rejectedTTL)
		c.accepted.Add(digest, last, idleTTL)
		return last.user, nil
	case err != nil:
		return User{}, err
	case user.Username == "":
		c.accepted.Remove(digest)
		c.rejected.Add(digest, nil, rejectedTTL)
	default:
		c.accepted.Add(digest, acceptedToken{user: user, expiresAt: expiryOf(token), reviewAt: time.Now().Add(acceptedTTL)}, idleTTL)
	}
	return user, nil
}

// expiryOf does not check the signature, because the API server has just accepted the token.
func expiryOf(token string) (expiry time.Time) {
	if claims, err := jwt.ParseInsecure([]byte(token)); err == nil {
		expiry, _ = claims.Expiration()
	}
	return expiry
}
