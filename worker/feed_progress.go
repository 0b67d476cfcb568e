package worker

import (
	"maps"
	"time"
)

// feedCheckpoint holds feed positions by token, and a time by which the slices had been given all changes up to them.
type feedCheckpoint struct {
	positions map[string]int64
	at        time.Time
}

// includes reports whether work that has been pending since some time may come from changes up to the checkpoint.
func (c feedCheckpoint) includes(pendingSince time.Time) bool {
	return !pendingSince.IsZero() && !pendingSince.After(c.at)
}

// feedProgress works out how far a worker's slices have evaluated the feeds that it follows.
type feedProgress struct {
	// next is an earlier value of latest. Under constant change latest is never reached, but next is.
	evaluated, next, latest feedCheckpoint
}

func (p *feedProgress) delivered(positions map[string]int64, now time.Time) {
	if !maps.Equal(positions, p.latest.positions) {
		p.latest = feedCheckpoint{positions: positions, at: now}
	}
}

// advance takes the time of the slices' oldest pending work, or zero. It returns the evaluated position of each followed feed.
func (p *feedProgress) advance(pendingSince time.Time) map[string]int64 {
	switch {
	case !p.latest.includes(pendingSince):
		p.evaluated, p.next = p.latest, p.latest
	case !p.next.includes(pendingSince):
		p.evaluated, p.next = p.next, p.latest
	}
	positions := make(map[string]int64, len(p.latest.positions))
	for token := range p.latest.positions {
		positions[token] = p.evaluated.positions[token]
	}
	return positions
}
