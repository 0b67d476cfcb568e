// Package ledger owns every Redis key and script of a pool.
//
// Each change is one Lua script that checks its fences (incarnation, term, session, epochs) before its first write, so
// a deposed leader or worker cannot overwrite its successor. A script may be sent twice or arrive late without harm.
// Whoever finds that Redis has lost a write replaces the incarnation, and every process starts again as after a flush.
// damage.go says how lost and damaged keys are found, and room.go what happens when Redis fills up.
//
// Plans, policies and reports are opaque bytes here. Callers decide who leads, what is complete, and when to retry.
// keys.go lists what is stored, and script.go says how to read the scripts.
package ledger
