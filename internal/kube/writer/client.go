package writer

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

// maxRetryAfter caps the pause that a Retry-After header can ask for.
const maxRetryAfter = 5 * time.Minute

// Client holds what all of a process's terms share: the rate limit, the pause after a 429, and the metrics.
type Client struct {
	send    Sender
	modes   map[Type]Mode
	limiter *rate.Limiter
	log     *slog.Logger
	// now is the clock for the backoff of each object.
	now func() time.Time

	requests, overwrites *prometheus.CounterVec
	fights               *prometheus.GaugeVec

	mu          sync.Mutex
	pausedUntil time.Time
}

// NewClient returns an error if the settings are invalid.
func NewClient(send Sender, settings Settings, log *slog.Logger, registry prometheus.Registerer) (*Client, error) {
	modes, err := settings.parse()
	if err != nil {
		return nil, err
	}
	factory := promauto.With(registry)
	return &Client{
		send: send, modes: modes, limiter: rate.NewLimiter(rate.Limit(settings.QPS), settings.Burst), log: log, now: time.Now,
		requests: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "shardkeeper_writes_total", Help: "Requests that change the cluster, and dry runs of them.",
		}, []string{"type", "verb", "outcome"}),
		overwrites: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "shardkeeper_write_overwrites_total", Help: "Times that another client has undone a write.",
		}, []string{"type"}),
		fights: factory.NewGaugeVec(prometheus.GaugeOpts{
			Name: "shardkeeper_write_fights", Help: "Objects on which another client keeps undoing our writes.",
		}, []string{"type"}),
	}, nil
}

// Mode returns the configured mode of a type.
func (c *Client) Mode(t Type) Mode { return cmp.Or(c.modes[t], OwnedFields) }

// waitForBudget serves callers in order, so that many writes of one type cannot starve the others.
func (c *Client) waitForBudget(ctx context.Context) error {
	for {
		if err := c.limiter.Wait(ctx); err != nil {
			return err
		}
		c.mu.Lock()
		pause := time.Until(c.pausedUntil)
		c.mu.Unlock()
		if pause <= 0 {
			return nil
		}
		loop.Sleep(ctx, pause)
	}
}

// do sends one request. A 429 pauses all later requests.
func (c *Client) do(ctx context.Context, request Request) ([]byte, error) {
	response, err := c.send(ctx, request)
	verb, outcome := string(request.Verb), "failed"
	if request.DryRun {
		verb = "dry-run"
	}
	switch {
	case err == nil:
		outcome = "ok"
	case isConflict(err):
		outcome = "conflict"
	case apierrors.IsTooManyRequests(err):
		outcome = "throttled"
		seconds, _ := apierrors.SuggestsClientDelay(err)
		until := time.Now().Add(min(time.Duration(max(seconds, 1))*time.Second, maxRetryAfter))
		c.mu.Lock()
		if until.After(c.pausedUntil) {
			c.pausedUntil = until
		}
		c.mu.Unlock()
	}
	c.requests.WithLabelValues(string(request.Type), verb, outcome).Inc()
	if err != nil {
		return nil, request.explain(err)
	}
	return response, nil
}
