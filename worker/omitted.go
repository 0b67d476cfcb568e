package worker

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

// A stage asks the ledger for room every roomCheckInterval. Each attempt that still omits something doubles that, up to the maximum.
const (
	roomCheckInterval    = 2 * time.Second
	maxRoomCheckInterval = time.Minute
)

// omissions remembers the writes of one stage that did not fit in the ledger, by constraint key, or under "" for a feed.
//
// A stage never waits for room, because a later change may be the one that frees it. It drops such writes, reports a gap,
// and makes them again once all of a constraint's, or of the feed's, would fit.
type omissions map[string]*omitted

type omitted struct {
	// objects holds the room that each needs, and bytes their sum.
	objects  map[object.Key]int64
	bytes    int64
	attempts int
	checkAt  time.Time
	// tooLarge means that Redis is not full, but has no room for these. retried means that a check has found room for them.
	// That is an estimate, so they are too large as well if one is omitted again.
	tooLarge, retried bool
}

// update takes the writes of a commit, and those of them that it has omitted.
func (o omissions) update(writes []ledger.Write, latest []ledger.Omission) {
	for i := 0; len(o) > 0 && i < len(writes); i++ {
		for _, record := range writes[i].Records {
			o.remove(record.Constraint, writes[i].Key)
		}
		if writes[i].Feed != nil {
			o.remove("", writes[i].Key)
		}
	}
	for _, omission := range latest {
		if o[omission.Constraint] == nil {
			o[omission.Constraint] = &omitted{objects: map[object.Key]int64{}, checkAt: time.Now()}
		}
		group := o[omission.Constraint]
		group.tooLarge = group.tooLarge || group.retried
		group.bytes += omission.Bytes - group.objects[omission.Key]
		group.objects[omission.Key] = omission.Bytes
	}
	maps.DeleteFunc(o, func(_ string, group *omitted) bool { return len(group.objects) == 0 })
}

func (o omissions) remove(constraint string, key object.Key) {
	if group := o[constraint]; group != nil {
		group.bytes -= group.objects[key]
		delete(group.objects, key)
	}
}

func (o omissions) constraints() []string { return slices.Sorted(maps.Keys(o)) }

// awaitRedis reports whether something may be omitted only because Redis is full. The slice then does not count as evaluated,
// so that a rebuild cannot end with totals that fall short. One large constraint must not hold up the others like that.
func (o omissions) awaitRedis() bool {
	for _, group := range o {
		if !group.tooLarge {
			return true
		}
	}
	return false
}

// checkAt is when fitting must next be called, or zero.
func (o omissions) checkAt() (at time.Time) {
	for _, group := range o {
		at = earliest(at, group.checkAt)
	}
	return at
}

// fitting returns the keys of the groups that are due for a check, and now have room.
func (o omissions) fitting(ctx context.Context, c committer) (constraints []string, err error) {
	for constraint, group := range o {
		if time.Now().Before(group.checkAt) {
			continue
		}
		room, err := c.ledger.Room(ctx, c.claim, constraint)
		if ledger.IsTerminal(err) {
			return nil, err
		}
		fits := room.Bytes >= group.bytes
		if err == nil {
			group.tooLarge, group.retried = !room.RedisFull && (group.tooLarge || !fits), !room.RedisFull && fits
		}
		if fits {
			group.attempts++
			constraints = append(constraints, constraint)
		}
		group.checkAt = time.Now().Add(loop.Backoff(group.attempts+1, roomCheckInterval, maxRoomCheckInterval))
	}
	return constraints, nil
}
