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

// lease is one replica's side of an election.
type lease struct {
	Election
	id      string
	log     *slog.Logger
	newLock func() *resourcelock.LeaseLock
	trouble loop.Trouble
	// blockage says whether the Lease is free and cannot be written.
	blockage blockage
}

func newLease(config Config) (*lease, error) {
	election := *config.Election
	if err := election.validate(); err != nil {
		return nil, err
	}
	client, err := config.Cluster.Leases(max(election.RenewDeadline/2, time.Second))
	return &lease{Election: election, id: config.ID, log: config.Log, newLock: func() *resourcelock.LeaseLock {
		return &resourcelock.LeaseLock{
			LeaseMeta:  metav1.ObjectMeta{Namespace: election.Namespace, Name: election.Name},
			Client:     client,
			LockConfig: resourcelock.ResourceLockConfig{Identity: config.ID},
		}
	}}, err
}

// campaign waits for the Lease, and calls lead until that is lost or ctx ends.
// The Lease is given up only after lead has returned.
func (l *lease) campaign(ctx context.Context, lead func(context.Context)) {
	electing, stop := context.WithCancel(ctx)
	defer stop()
	won, over := make(chan context.Context, 1), make(chan struct{})
	go func() {
		defer close(over)
		leaderelection.RunOrDie(electing, leaderelection.LeaderElectionConfig{
			Lock: explainedLock{LeaseLock: l.newLock(), lease: l}, Name: l.Name,
			LeaseDuration: l.LeaseDuration, RenewDeadline: l.RenewDeadline, RetryPeriod: l.RetryPeriod,
			Callbacks: leaderelection.LeaderCallbacks{
				OnStartedLeading: func(leading context.Context) { won <- leading },
				OnStoppedLeading: func() {},
			},
		})
	}()
	stopStandingIn := l.leadWhileBlocked(electing, lead)
	select {
	case leading := <-won:
		stopStandingIn()
		lead(leading)
		stop()
		<-over
	case <-over:
		stopStandingIn()
	}
	if ctx.Err() != nil {
		l.release(context.WithoutCancel(ctx))
	} else {
		l.log.Warn("lost the Lease; campaigning again")
	}
}

// release spares the next leader the wait for the Lease to run out.
func (l *lease) release(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, farewell)
	defer cancel()
	lock := l.newLock()
	if record, _, err := lock.Get(ctx); err == nil && record.HolderIdentity == l.id {
		record.HolderIdentity = ""
		_ = lock.Update(ctx, *record)
	}
}

// confirm asks the API server who holds the Lease now.
func (l *lease) confirm(ctx context.Context) error {
	if l.blockage.blocked() {
		return nil
	}
	record, _, err := l.newLock().Get(ctx)
	if err == nil && record.HolderIdentity != l.id {
		err = fmt.Errorf("the Lease has passed to %q", record.HolderIdentity)
	}
	return err
}

// Check returns why the replica cannot take part in the election, if it cannot.
func (c *Coordinator) Check() error {
	// A replica that is not ready gets no requests for bundles, which may be what ends the blockage.
	if c.lease == nil || c.lease.blockage.blocked() {
		return nil
	}
	return c.lease.trouble.Err()
}

// explainedLock reports, once, why requests for the Lease fail.
type explainedLock struct {
	*resourcelock.LeaseLock
	lease *lease
}

func (l explainedLock) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	record, raw, err := l.LeaseLock.Get(ctx)
	l.lease.blockage.afterRead(raw, err)
	// Being able to read says nothing about being able to write, unless another leads.
	if !apierrors.IsNotFound(err) && (err != nil || (record.HolderIdentity != "" && record.HolderIdentity != l.lease.id)) {
		l.explain(ctx, "get", err)
	}
	return record, raw, err
}

func (l explainedLock) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	err := l.LeaseLock.Create(ctx, record)
	l.lease.blockage.afterWrite(err)
	l.explain(ctx, "create", err)
	return err
}

func (l explainedLock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	err := l.LeaseLock.Update(ctx, record)
	l.lease.blockage.afterWrite(err)
	l.explain(ctx, "update", err)
	return err
}

func (l explainedLock) explain(ctx context.Context, verb string, err error) {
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
	l.lease.trouble.Set(l.lease.log, "the election", err)
}
