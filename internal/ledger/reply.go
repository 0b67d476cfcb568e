package ledger

import (
	"strconv"
	"time"
)

// reply is the unread part of a script's result. Reading past its end gives zero values.
type reply []string

func (r *reply) text() string {
	if len(*r) == 0 {
		return ""
	}
	first := (*r)[0]
	*r = (*r)[1:]
	return first
}

func (r *reply) number() int64 { return number(r.text()) }

// time takes a reading of Redis's clock.
func (r *reply) time() time.Time { return time.UnixMilli(r.number()).UTC() }

// list takes a count, and then that many strings.
func (r *reply) list() reply {
	n := min(int(r.number()), len(*r))
	items := (*r)[:n]
	*r = (*r)[n:]
	return items
}

// pairs reads fields and their values.
func (r reply) pairs() map[string]string {
	values := make(map[string]string, len(r)/2)
	for i := 1; i < len(r); i += 2 {
		values[r[i-1]] = r[i]
	}
	return values
}

func number(text string) int64 {
	n, _ := strconv.ParseInt(text, 10, 64)
	return n
}

// age is the time between two readings of Redis's clock.
func age(now, then int64) time.Duration { return time.Duration(now-then) * time.Millisecond }
