package auth

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func tokenFor(lifetime time.Duration) string {
	encode := base64.RawURLEncoding.EncodeToString
	return encode([]byte(`{"alg":"ES256"}`)) + "." + encode(fmt.Appendf(nil, `{"exp":%d}`, time.Now().Add(lifetime).Unix())) + ".c2ln"
}

func TestAnOutageKeepsOnlyTheTokensThatWereLastAccepted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lasting, brief, revoked, idle, unseen := tokenFor(99*time.Hour), tokenFor(time.Hour), tokenFor(98*time.Hour), "idle", "unseen"
		var current atomic.Value
		answer := func(review Review) { current.Store(review) }
		reviews := newReviewCache(func(ctx context.Context, token string) (User, error) {
			return current.Load().(Review)(ctx, token)
		})
		always := func(user string, err error) Review {
			return func(context.Context, string) (User, error) { return User{Username: user}, err }
		}
		expect := func(want string, wantErr error, tokens ...string) {
			t.Helper()
			for _, token := range tokens {
				user, err := reviews.userOf(t.Context(), token, sha256.Sum256([]byte(token)))
				require.ErrorIs(t, err, wantErr)
				require.Equal(t, want, user.Username)
			}
		}

		answer(always("reader", nil))
		expect("reader", nil, lasting, brief, revoked, idle)
		time.Sleep(acceptedTTL)
		answer(always("", nil))
		expect("", nil, revoked)
		for i := range 2 * reviewCacheSize {
			expect("", nil, fmt.Sprint("flood", i))
		}

		answer(always("", ErrOutage))
		time.Sleep(30 * time.Minute)
		expect("reader", nil, lasting, brief)
		expect("", ErrOutage, revoked, unseen)
		time.Sleep(45 * time.Minute)
		expect("reader", nil, lasting)
		expect("", ErrOutage, brief, idle)

		answer(func(context.Context, string) (User, error) {
			time.Sleep(time.Minute)
			return User{}, ErrOutage
		})
		time.Sleep(acceptedTTL)
		began := time.Now()
		expect("reader", nil, lasting)
		require.Equal(t, reviewWait, time.Since(began), "a review that hangs must not hold up the reader")

		// If reviews are forbidden, no token could ever be revoked.
		time.Sleep(2 * time.Minute)
		forbidden := errors.New("forbidden")
		answer(always("", forbidden))
		expect("", forbidden, lasting)
	})
}
