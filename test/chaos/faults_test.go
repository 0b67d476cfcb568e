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
	inject func(*strike) error
}

func allFaults() []fault {
	return slices.Concat(processFaults(), redisFaults(), apiFaults(), opaFaults())
}

// strike is one injection of a fault.
type strike struct {
	*stage
	ctx    context.Context
	random *rand.Rand
	// missed means that the fault has found nothing to hit, and does not count.
	missed bool
}

func (s *strike) wait(least, most time.Duration) {
	loop.Sleep(s.ctx, least+time.Duration(s.random.Int64N(int64(most-least))))
}

func (s *strike) waitBriefly() { s.wait(500*time.Millisecond, 2500*time.Millisecond) }

// outlastLease waits until others have had time to take over.
func (s *strike) outlastLease() {
	s.wait(leaseDuration+1500*time.Millisecond, leaseDuration+3*time.Second)
}

// waitAnyTime is sometimes shorter than the Lease, and sometimes longer.
func (s *strike) waitAnyTime() { s.wait(500*time.Millisecond, leaseDuration+2*time.Second) }

func (s *strike) toss() bool { return s.random.IntN(2) == 0 }

func during(flag *atomic.Bool, wait func()) {
	flag.Store(true)
	defer flag.Store(false)
	wait()
}

// trapPatience is how long a fault waits for something to catch. Another may have stopped its sender.
const trapPatience = 5 * time.Second

// catch keeps the next command that it wants from Redis. provoke may cause one.
func (s *strike) catch(wants func(*member, command) bool, provoke func() error) (catch, error) {
	set := &trap{wants: wants, caught: make(chan catch, 1)}
	s.trap.Store(set)
	err := provoke()
	select {
	case caught := <-set.caught:
		return caught, err
	case <-time.After(trapPatience):
	}
	if s.missed = s.trap.CompareAndSwap(set, nil); s.missed {
		return catch{}, err
	}
	return <-set.caught, err
}

func unprovoked() error { return nil }
