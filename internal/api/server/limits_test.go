package server

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
)

func TestRequestsBeyondTheLimitWaitAndThenGet429(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const slots, refusedAtOnce = 2, 3
		finish, codes := make(chan struct{}), make(chan int, slots+maxQueued+refusedAtOnce)
		serve := newLimit(slots).wrap(func(http.ResponseWriter, *http.Request) { <-finish })
		for _, count := range []int{slots, maxQueued, refusedAtOnce} {
			for range count {
				go func() {
					response := httptest.NewRecorder()
					serve(response, httptest.NewRequest(http.MethodGet, "/", nil))
					codes <- response.Code
				}()
			}
			synctest.Wait()
		}
		expect := func(count, code int) {
			for range count {
				require.Equal(t, code, <-codes)
			}
			synctest.Wait()
			require.Empty(t, codes)
		}
		expect(refusedAtOnce, http.StatusTooManyRequests)
		finish <- struct{}{}
		expect(1, http.StatusOK)
		expect(maxQueued-1, http.StatusTooManyRequests)
		close(finish)
		expect(slots, http.StatusOK)
	})
}

func TestEachClassOfRequestsHasItsOwnLimit(t *testing.T) {
	f := newFixture(t, ledger.NewEmbedded())
	limits := f.api.limits
	classes := map[string]*limit{
		api.StatusPath: limits.summaries, api.ShardsPath: limits.summaries, api.ViolationsPath: limits.pages, api.SearchPath: limits.pages,
		api.ExportPath: limits.exports, api.HistoryPath: limits.histories,
	}
	for _, full := range classes {
		full.queued.Store(maxQueued)
		for path, class := range classes {
			response := httptest.NewRecorder()
			f.mux.ServeHTTP(response, httptest.NewRequest(http.MethodGet, path, nil))
			require.Equal(t, class == full, response.Code == http.StatusTooManyRequests, path)
			require.Empty(t, class.slots, path)
		}
		full.queued.Store(0)
	}
}
