package chaos

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

// fault breaks something, and repairs what the pool cannot be expected to.
type fault struct {
	name string
	// target is what it needs for itself. The faults of a round have different ones.
	target string
	// slow faults are left out of every other pass through the list.
	slow   bool
	inject func(*injection) error
}

func allFaults() []fault {
	return slices.Concat(processFaults(), redisFaults(), apiFaults(), opaFaults())
}

// injection is one injection of a fault.
type injection struct {
	*environment
	ctx    context.Context
	random *rand.Rand
	// missed means that the fault has found nothing to hit, and does not count.
	missed bool
}

func (i *injection) wait(least, most time.Duration) {
	loop.Sleep(i.ctx, least+time.Duration(i.random.Int64N(int64(most-least))))
}

func (i *injection) waitBriefly() { i.wait(500*time.Millisecond, 2500*time.Millisecond) }

// outlastLease waits until others have had time to take over.
func (i *injection) outlastLease() {
	i.wait(leaseDuration+1500*time.Millisecond, leaseDuration+3*time.Second)
}

// waitRandomly is sometimes shorter than the Lease, and sometimes longer.
func (i *injection) waitRandomly() { i.wait(500*time.Millisecond, leaseDuration+2*time.Second) }

func (i *injection) coinFlip() bool { return i.random.IntN(2) == 0 }

func during(flag *atomic.Bool, wait func()) {
	flag.Store(true)
	defer flag.Store(false)
	wait()
}

// interceptTimeout is how long a fault waits for something to catch. Another may have stopped its sender.
const interceptTimeout = 5 * time.Second

// intercept keeps the next command that it wants from Redis. provoke may cause one.
func (i *injection) intercept(wants func(*member, command) bool, trigger func() error) (interceptedCommand, error) {
	set := &interceptor{wants: wants, caught: make(chan interceptedCommand, 1)}
	i.interceptor.Store(set)
	err := trigger()
	select {
	case caught := <-set.caught:
		return caught, err
	case <-time.After(interceptTimeout):
	}
	if i.missed = i.interceptor.CompareAndSwap(set, nil); i.missed {
		return interceptedCommand{}, err
	}
	return <-set.caught, err
}

func noTrigger() error { return nil }
