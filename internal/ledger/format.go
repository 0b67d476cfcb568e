package ledger

import (
	"errors"
	"fmt"
)

// Format is the version of the stored keys and values.
//
// Format 2 adds partitions, and drops the slices by namespace. Findings, feeds and the journal are as in format 1, so a
// process can serve from either. But the workers of the two formats would divide the work differently, and must never share a plan.
const Format = "2"

// sessionPrefix starts the token of each Session.
const sessionPrefix = Format + "."

// ErrNotMigrated means that a leader of an earlier release still runs the pool.
var ErrNotMigrated = errors.New("the ledger has format 1 until a coordinator of this release leads the pool; upgrade the coordinators")

func laterFormatError(format string) error {
	return fmt.Errorf("the ledger has format %s, and this release reads format %s: upgrade, or use another --pool", format, Format)
}

// formatFunctions is for the scripts that depend on the format. migrate runs when a term begins. It ends the sessions of the earlier
// release's workers, which then refuse the format. One that had read the ledger just before can still join, and dropUnmigrated removes it.
const formatFunctions = memberFunctions + `
local function readable(format) return format == '1' or format == '` + Format + `' end
local function migrated() return get(meta, 'format') == '` + Format + `' end
local function dropUnmigrated(worker, member)
  if string.sub(member, 1, #'` + sessionPrefix + `') == '` + sessionPrefix + `' or not migrated() then return false end
  removeMember(worker)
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
const checkMigrated = checkIncarnation + formatFunctions + `
if not migrated() then return {'not-migrated'} end
`
