// Package push writes replication.States into OPAs through their REST API.
//
// Each OPA has its own pusher, and stores a record of what it has been sent. Every write of data is one
// transaction that replaces a marker in that record. So queries never see half of a write, and a pusher that has
// missed another's write can write no data. Policies cannot be fenced in that way, so they are compared and repaired.
//
// A pusher always sends the difference to the latest State, so a slow or dead OPA builds no queue and delays no other.
// Running pushers only on the leader is left to callers.
package push

import (
	"context"
	"errors"
	"log/slog"
	"net/url"
	"sync/atomic"
	"time"

	"k8s.io/utils/clock"

	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/replication"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

const (
	// pollInterval is the time between reads of the marker, which notice that an OPA has restarted.
	pollInterval = 500 * time.Millisecond
	// resyncInterval is the time between checks of an OPA's policies and data, and between retries of what it has rejected.
	resyncInterval = 15 * time.Second

	firstRetry = 100 * time.Millisecond
	// An OPA that cannot be read is retried often, so that it is loaded as soon as it is up.
	// One that fails writes, which may be large, is retried less often.
	maxReadRetry  = time.Second
	maxWriteRetry = 10 * time.Second
)

// pusher keeps one OPA up to date. Only id and result may be used outside its goroutine.
type pusher struct {
	// id is the OPA's URL, without any password.
	id     string
	result atomic.Pointer[roundResult]

	client     *client
	store      replication.StateReader
	clock      clock.PassiveClock
	log        *slog.Logger
	changed    loop.Notifier
	pushErrors loop.ErrorTracker

	// writerID is the prefix of this pusher's markers.
	writerID string
	// marker is the one that the OPA had at checkedAt. It is empty when the record must be read again.
	marker    string
	checkedAt time.Time
	// foreignMarker is the last marker of another pusher, first seen at foreignSeenAt.
	foreignMarker string
	foreignSeenAt time.Time
	seenRecord    bool

	ready           bool
	maxRequestBytes int
	data            dataState
	policies        policyState
}

func newPusher(base *url.URL, config ClientConfig, store replication.StateReader, changed loop.Notifier, log *slog.Logger) *pusher {
	public := *base
	public.User = nil
	p := &pusher{
		id: public.String(), writerID: ledger.NewToken(), client: newClient(base, config), store: store,
		clock: clock.RealClock{}, log: log.With("opa", public.String()), changed: changed,
		data: dataState{trees: map[string]*replication.Tree{}}, policies: policyState{accepted: map[string]string{}},
	}
	p.result.Store(&roundResult{superseded: store.Current().Superseded})
	return p
}

func (p *pusher) run(ctx context.Context) {
	defer p.client.http.CloseIdleConnections()
	for failures := 0; ctx.Err() == nil; {
		maxRetry, err := p.round(ctx)
		failures++
		switch {
		case err == nil:
			failures = 0
			select {
			case <-p.result.Load().superseded.Done():
			case <-time.After(pollInterval - p.clock.Since(p.checkedAt)):
			case <-ctx.Done():
			}
		case errors.Is(err, errOtherWriter), errors.Is(err, errStale):
			failures = 0
			loop.Sleep(ctx, pollInterval)
		case failures == 1 && (errors.Is(err, errMarkerChanged) || errors.Is(err, errDataRemoved)):
			// The OPA is up and lacks data, so the first retry is immediate.
		default:
			loop.Sleep(ctx, loop.Backoff(failures, firstRetry, maxRetry))
		}
	}
}

// round makes one attempt to give the OPA the latest State. maxRetry bounds the backoff after an error.
func (p *pusher) round(ctx context.Context) (maxRetry time.Duration, err error) {
	maxRetry = maxReadRetry
	err = p.syncMarker(ctx)
	// Reading the State after the marker ensures that it is not older than what the OPA has.
	state := p.store.Current()
	if err == nil {
		maxRetry = maxWriteRetry
		err = p.push(ctx, state.Views[replication.DefaultView])
	}
	if ctx.Err() == nil {
		p.storeResult(state, err)
	}
	return maxRetry, err
}

// push sends data before policies, so that no policy runs before what it reads is there.
func (p *pusher) push(ctx context.Context, content *replication.Content) error {
	before := p.marker
	if err := p.checkSamples(ctx); err != nil {
		return err
	}
	docs, err := p.keepBrokenKeys(ctx, content)
	if err != nil {
		return err
	}
	if err := p.pushData(ctx, p.data.changes(content, docs, p.clock.Now())); err != nil {
		return err
	}
	p.data.invalidated = false
	// removeEmptyParents returns no error, but may have found that another writer has taken over.
	if p.marker == "" {
		return errMarkerChanged
	}
	if err := p.pushPolicies(ctx, content); err != nil {
		return err
	}
	if !p.ready && content.Complete() && len(p.missingItems()) == 0 {
		setReady := replication.Op{Verb: replication.Replace, Path: recordPath("ready"), Value: replication.Literal(true)}
		if err := p.patch(ctx, 0, setReady); err != nil {
			return err
		}
		p.ready = true
		p.log.Info("OPA is whole", "documents", len(content.Documents), "policies", len(content.Policies.All))
	}
	// A successful patch has checked the marker, so the next read of it can wait.
	if p.marker != before {
		p.checkedAt = p.clock.Now()
	}
	return nil
}
