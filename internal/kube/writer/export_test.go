package writer

import "time"

// SetClock replaces the clock that spaces out retries and repairs.
func (c *Channel) SetClock(now func() time.Time) { c.now = now }
