// Package ledger owns every Redis key and script of a pool.
//
// Each transition is one script that checks its fences before its first write, so
// a deposed leader or worker cannot overwrite its successor. A script may be sent
// twice or arrive late without harm. Whoever finds that Redis has lost a write
// replaces the incarnation, and everyone starts again as after a flush.
//
// Plans, policies and reports are opaque bytes here. Callers decide who leads, what
// is whole, and when to retry.
package ledger
