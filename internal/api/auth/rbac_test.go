package auth

import (
	"context"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAWatchEndsWithItsTokenOrItsPermissionToSeeEverything(t *testing.T) {
	for _, withdrawn := range []string{"token", "permission"} {
		synctest.Test(t, func(t *testing.T) {
			var gone atomic.Bool
			guard := NewGuard([]Grant{{Scope: API}}, nil)
			guard.EnableRBAC(func(context.Context, string) (User, error) {
				if gone.Load() && withdrawn == "token" {
					return User{}, nil
				}
				return User{Username: "reader"}, nil
			}, func(context.Context, User, Access) (bool, error) {
				return !gone.Load() && withdrawn == "permission", nil
			})
			request := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil)
			request.Header.Set("Authorization", "Bearer secret")
			var errs []error
			guard.Require(func(*http.Request) string { return API }, func(_ http.ResponseWriter, r *http.Request) {
				time.Sleep(time.Hour)
				errs = append(errs, r.Context().Err())
				gone.Store(true)
				time.Sleep(acceptedTTL + 2*recheckInterval)
				errs = append(errs, r.Context().Err())
			})(httptest.NewRecorder(), request)
			require.Equal(t, []error{nil, context.Canceled}, errs, withdrawn)
		})
	}
}
