package chaos

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

// fault breaks something, and then undoes whatever the pool cannot repair itself, such as a killed process.
type fault struct {
	name string
	// target names what the fault needs exclusively. No two faults of a round have the same target.
	target string
	// slow faults are left out of every other pass through the list.
	slow   bool
	inject func(*injection) error
}

func allFaults() []fault {
	return slices.Concat(processFaults(), partitionFaults(), redisFaults(), apiFaults(), opaFaults())
}

// injection is one injection of a fault.
type injection struct {
	*environment
	ctx    context.Context
	random *rand.Rand
	// missed means that the fault found nothing to act on, so it is not counted.
	missed bool
}

func (in *injection) wait(least, most time.Duration) {
	loop.Sleep(in.ctx, least+time.Duration(in.random.Int64N(int64(most-least))))
}

func (in *injection) waitBriefly() { in.wait(500*time.Millisecond, 2500*time.Millisecond) }

// outlastLease waits long enough for another coordinator to take the Lease.
func (in *injection) outlastLease() {
	in.wait(leaseDuration+1500*time.Millisecond, leaseDuration+3*time.Second)
}

// waitRandomly waits for a time that may be shorter or longer than the Lease.
func (in *injection) waitRandomly() { in.wait(500*time.Millisecond, leaseDuration+2*time.Second) }

func (in *injection) coinFlip() bool { return in.random.IntN(2) == 0 }

func during(flag *atomic.Bool, wait func()) {
	flag.Store(true)
	defer flag.Store(false)
	wait()
}

// interceptTimeout is how long a fault waits for a command to intercept. Another fault may have stopped the sender.
const interceptTimeout = 5 * time.Second

// intercept withholds from Redis the next command that wants accepts, and returns it. trigger may provoke such a command.
func (in *injection) intercept(wants func(*member, command) bool, trigger func() error) (interceptedCommand, error) {
	set := &interceptor{wants: wants, caught: make(chan interceptedCommand, 1)}
	in.interceptors.Store(set, nil)
	err := trigger()
	select {
	case caught := <-set.caught:
		return caught, err
	case <-time.After(interceptTimeout):
	}
	if in.missed = in.interceptors.CompareAndDelete(set, nil); in.missed {
		return interceptedCommand{}, err
	}
	return <-set.caught, err
}

func noTrigger() error { return nil }
