package coordinator

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/shardkeeper/shardkeeper/internal/kube"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

// Election names a Lease and its timings.
type Election struct {
	Namespace, Name                           string
	LeaseDuration, RenewDeadline, RetryPeriod time.Duration
}

func (e Election) validate() error {
	switch {
	case e.Namespace == "":
		return errors.New("outside a Pod, --leader-elect needs --leader-election-namespace; or set --leader-elect=false")
	case e.RetryPeriod <= 0:
		return errors.New("--leader-elect-retry-period must be above zero")
	case e.LeaseDuration.Truncate(time.Second) <= e.RenewDeadline:
		return errors.New("--leader-elect-lease-duration, in whole seconds, must be above --leader-elect-renew-deadline")
	case float64(e.RenewDeadline) <= leaderelection.JitterFactor*float64(e.RetryPeriod):
		return errors.New("--leader-elect-renew-deadline must be above 1.2 times --leader-elect-retry-period")
	}
	return nil
}

// elector is one replica's side of an election.
//
// It does not use controller-runtime's election, because a manager that loses the Lease must exit. A replica that loses
// the Lease has to keep serving the API and bundles, and campaigns again. It also leads while nobody can write the Lease.
type elector struct {
	Election
	id       string
	log      *slog.Logger
	newLock  func() *resourcelock.LeaseLock
	errs     loop.ErrorTracker
	detector blockDetector
}

func newElector(config Config) (*elector, error) {
	election := *config.Election
	if err := election.validate(); err != nil {
		return nil, err
	}
	client, err := config.Cluster.Leases(max(election.RenewDeadline/2, time.Second))
	return &elector{Election: election, id: config.ID, log: config.Log, newLock: func() *resourcelock.LeaseLock {
		return &resourcelock.LeaseLock{
			LeaseMeta:  metav1.ObjectMeta{Namespace: election.Namespace, Name: election.Name},
			Client:     client,
			LockConfig: resourcelock.ResourceLockConfig{Identity: config.ID},
		}
	}}, err
}

// campaign waits for the Lease, and runs lead until the Lease is lost or ctx ends.
// The Lease is released only after lead has returned.
func (e *elector) campaign(ctx context.Context, lead func(context.Context)) {
	electing, stop := context.WithCancel(ctx)
	defer stop()
	won, over := make(chan context.Context, 1), make(chan struct{})
	go func() {
		defer close(over)
		leaderelection.RunOrDie(electing, leaderelection.LeaderElectionConfig{
			Lock: observedLock{LeaseLock: e.newLock(), elector: e}, Name: e.Name,
			LeaseDuration: e.LeaseDuration, RenewDeadline: e.RenewDeadline, RetryPeriod: e.RetryPeriod,
			Callbacks: leaderelection.LeaderCallbacks{
				OnStartedLeading: func(leading context.Context) { won <- leading },
				OnStoppedLeading: func() {},
			},
		})
	}()
	stopFallback := e.leadWhileBlocked(electing, lead)
	select {
	case leading := <-won:
		stopFallback()
		lead(leading)
		stop()
		<-over
	case <-over:
		stopFallback()
	}
	if ctx.Err() != nil {
		e.release(context.WithoutCancel(ctx))
	} else {
		e.log.Warn("lost the Lease; campaigning again")
	}
}

// release clears the holder, so that the next leader need not wait for the Lease to expire.
func (e *elector) release(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, shutdownTimeout)
	defer cancel()
	lock := e.newLock()
	if record, _, err := lock.Get(ctx); err == nil && record.HolderIdentity == e.id {
		record.HolderIdentity = ""
		_ = lock.Update(ctx, *record)
	}
}

// confirm asks the API server whether this replica still holds the Lease. The elector may be nil.
func (e *elector) confirm(ctx context.Context) error {
	if e == nil || e.blocked() {
		return nil
	}
	record, _, err := e.newLock().Get(ctx)
	if err == nil && record.HolderIdentity != e.id {
		err = fmt.Errorf("the Lease has passed to %q", record.HolderIdentity)
	}
	return err
}

// Check returns why the replica cannot take part in the election, if it cannot.
func (c *Coordinator) Check() error {
	// A replica that is not ready gets no requests for bundles, and a bundle may be what unblocks the Lease.
	if c.elector == nil || c.elector.blocked() {
		return nil
	}
	return c.elector.errs.Err()
}

// observedLock passes the result of each request for the Lease to the elector, which client-go would only log.
type observedLock struct {
	*resourcelock.LeaseLock
	elector *elector
}

func (l observedLock) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	record, raw, err := l.LeaseLock.Get(ctx)
	l.elector.detector.afterRead(raw, err)
	// A successful read clears the error only if another replica leads. Otherwise the write that follows decides.
	if !apierrors.IsNotFound(err) && (err != nil || (record.HolderIdentity != "" && record.HolderIdentity != l.elector.id)) {
		l.recordError(ctx, "get", err)
	}
	return record, raw, err
}

func (l observedLock) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	err := l.LeaseLock.Create(ctx, record)
	l.elector.detector.afterWrite(err)
	l.recordError(ctx, "create", err)
	return err
}

func (l observedLock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	err := l.LeaseLock.Update(ctx, record)
	l.elector.detector.afterWrite(err)
	l.recordError(ctx, "update", err)
	return err
}

func (l observedLock) recordError(ctx context.Context, verb string, err error) {
	switch {
	case errors.Is(ctx.Err(), context.Canceled):
		return
	case apierrors.IsConflict(err), apierrors.IsAlreadyExists(err):
		err = nil
	case kube.LacksPermission(err):
		err = fmt.Errorf(`cannot %s the Lease %s: forbidden; add this rule to a Role in that namespace: `+
			`{apiGroups: ["coordination.k8s.io"], resources: ["leases"], verbs: ["get", "create", "update"]}`, verb, l.Describe())
	case err != nil:
		err = fmt.Errorf("cannot %s the Lease %s: %w", verb, l.Describe(), err)
	}
	l.elector.errs.Set(l.elector.log, "the election", err)
}
