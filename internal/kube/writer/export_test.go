package writer

import "time"

// SetClock replaces the clock that spaces out retries and repairs.
func (c *Client) SetClock(now func() time.Time) { c.now = now }
