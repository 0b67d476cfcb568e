package ledger

import "errors"

// Format is the version of the stored keys and values.
//
// Format 2 adds partitions, and drops the slices by namespace. Findings, feeds and the journal are as in format 1, so a
// process can serve from either. But the workers of the two formats would divide the work differently, and must never share a plan.
const Format = "2"

// sessionPrefix starts the token of each Session.
const sessionPrefix = Format + "."

// ErrNotMigrated means that a leader of an earlier release still runs the pool.
var ErrNotMigrated = errors.New("the ledger has format 1 until a coordinator of this release leads the pool; upgrade the coordinators")

// formatFunctions is part of the prelude. migrate runs when a term begins. It ends the sessions of the earlier release's
// workers, which then refuse the format. One that had read the ledger just before can still join, and dropUnmigrated removes it.
const formatFunctions = `
local function readable(format) return format == '1' or format == '` + Format + `' end
local function migrated() return get(meta, 'format') == '` + Format + `' end
local function dropUnmigrated(worker, member)
  if string.sub(member, 1, #'` + sessionPrefix + `') == '` + sessionPrefix + `' or not migrated() then return false end
  for _, key in ipairs({members, reports, lastCommits}) do redis.call('HDEL', key, worker) end
  return true
end
local function migrate()
  if migrated() then return end
  redis.call('DEL', members, reports, lastCommits)
  redis.call('HSET', meta, 'format', '` + Format + `')
end
`

// checkMigrated starts the scripts that give work to workers, or take it.
//
//	fails: 'not-migrated' if the ledger has an earlier format
const checkMigrated = checkIncarnation + `
if not migrated() then return {'not-migrated'} end
`
