package ledger

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// A ledger is damaged if Redis has evicted a key, or if someone has deleted or overwritten a key or a field. Each script checks
// what it reads, and the leader checks every key with Term.Verify. Whoever finds damage empties the ledger, and the pool
// rebuilds it as after a flush.

// errDamaged marks a stored value that cannot be decoded.
var errDamaged = errors.New("is damaged")

// isDamage reports whether Redis has refused a command because a key or a counter has the wrong type.
func isDamage(err error) bool {
	return strings.Contains(err.Error(), "WRONGTYPE") || strings.Contains(err.Error(), "hash value is not an integer")
}

// sumFunctions has the checksums of what the leader publishes. A plan of an earlier format has none.
const sumFunctions = `
local function hasItsSum(field, body)
  local sum = get(plan, field .. 'Sum')
  return sum == '' or sum == redis.sha1hex(body)
end
local function fencesSum()
  local all, sum = redis.call('HGETALL', fences), 0
  for i = 1, #all, 2 do sum = sum + tonumber(string.sub(redis.sha1hex(all[i] .. ' ' .. all[i + 1]), 1, 7), 16) end
  return string.format('%.0f', sum)
end
local function sumOfCounts(all)
  local sum = 0
  for i = 2, #all, 2 do sum = sum + (tonumber(all[i]) or 0) end
  return sum
end
`

// findDataKeys lists the keys that have a stored length, or that the counts and the feeds' stamps imply. A script may use only
// the keys that it was given, so its caller must try again with dataKeys if allGiven is false.
const findDataKeys = `
local dataKeys, given, allGiven, listed = {}, {}, true, {}
for _, key in ipairs(KEYS) do given[key] = true end
local function list(name)
  local key = string.sub(meta, 1, -5) .. name
  if not listed[key] then dataKeys[#dataKeys + 1], listed[key], allGiven = key, true, allGiven and given[key] end
end
list('journal')
list('feeds')
for _, field in ipairs(redis.pcall('HKEYS', meta)) do
  if string.sub(field, 1, 7) == 'length:' then list(string.sub(field, 8)) end
end
for _, field in ipairs(redis.pcall('HKEYS', counts)) do
  local a = string.find(field, '\0', 1, true)
  local b = a and string.find(field, '\0', a + 1, true)
  if b then
    local kind = string.sub(field, 1, a - 1)
    for _, name in ipairs({'findings:' .. kind, 'objects:' .. kind, 'rule:' .. kind .. ':' .. string.sub(field, a + 1, b - 1)}) do
      list(name)
    end
  end
end
for _, stream in ipairs(redis.pcall('HKEYS', feeds)) do
  for _, family in ipairs({'feed:', 'index:', 'log:'}) do list(family .. stream) end
end
local function withDataKeys(answer)
  for _, key in ipairs(dataKeys) do answer[#answer + 1] = key end
  return answer
end
`

// verifyScript checks the keys that it was given. In a ledger that has no lengths yet, it stores them.
//
//	keys:  keys.others, then the data keys
//	ok:    the data keys, if they differ from the given ones
//	fails: 'damaged'; 'lost-write' if fences or reports are lost, which a new incarnation replaces
const verifyScript = lengthFunctions + sumFunctions + findDataKeys + `
local others = tonumber(take())
for i = 9, 8 + others do redis.call(nameOf(KEYS[i]) == 'names' and 'ZCARD' or 'HLEN', KEYS[i]) end
if get(meta, 'lengths') == '' and allGiven then
  for _, key in ipairs(dataKeys) do
    redis.call('HDEL', meta, 'length:' .. nameOf(key))
    addTo(meta, 'length:' .. nameOf(key), length(key))
  end
  redis.call('HSET', meta, 'lengths', 'on', 'findings', decimal(sumOfCounts(redis.call('HGETALL', counts))))
end
for _, key in ipairs(dataKeys) do
  local damage = given[key] and findDamage(key)
  if damage then return damage end
end
local sum, reporting = get(meta, 'fencesSum'), 0
for _, member in ipairs(redis.call('HVALS', members)) do
  if string.sub(member, -2) ~= ' -' then reporting = reporting + 1 end
end
if (sum ~= '' and sum ~= fencesSum()) or reporting ~= redis.call('HLEN', reports) then return {'lost-write'} end
if allGiven and #dataKeys == #KEYS - 8 - others then return {'ok'} end
return withDataKeys({'ok'})
`

// Verify looks for lost and damaged keys, also among those that nobody reads. If it finds one, it starts a rebuild and
// returns ErrNewIncarnation. Its cost follows the number of keys, not their size. Calls must not overlap.
func (t *Term) Verify(ctx context.Context) error {
	others := t.ledger.keys.others()
	// Keys that appear between the two attempts are left to the next call.
	for range 2 {
		answer, err := t.ledger.run(ctx, checkTerm+verifyScript, t.incarnation, slices.Concat(others, t.dataKeys), t.token, len(others))
		if err != nil || len(answer) == 0 {
			return err
		}
		t.dataKeys = answer
	}
	return nil
}

// emptyScript deletes every key that it was given. It keeps the plan, which names the cluster, and the last good versions,
// unless those are damaged themselves. It does nothing unless ARGV[1] is the stored incarnation, and all keys were given.
//
//	keys:  any keys of the pool
//	args:  the reason
//	ok:    nothing if it has emptied the ledger; otherwise the stored incarnation or '', then the data keys
//	fails: 'format' and the stored format
const emptyScript = formatFunctions + lengthFunctions + sumFunctions + findDataKeys + `
local function text(field)
  local value = redis.pcall('HGET', meta, field)
  return type(value) == 'string' and value or ''
end
if tonumber(text('format')) and not readable(text('format')) then return {'format', text('format')} end
if text('incarnation') ~= ARGV[1] or not allGiven then return withDataKeys({'ok', text('incarnation')}) end
local function isHash(key) return type(redis.pcall('HLEN', key)) == 'number' end
local keepPlan = isHash(plan) and hasItsSum('plan', get(plan, 'plan')) and hasItsSum('policies', get(plan, 'policies'))
for _, key in ipairs(KEYS) do
  if not ((key == plan and keepPlan) or (nameOf(key) == 'lastgood' and isHash(key))) then redis.call('UNLINK', key) end
end
redis.call('HSET', meta, 'damage', take())
announce('plan')
return {'ok'}
`

// maxEmptyAttempts bounds the race with workers that add keys.
const maxEmptyAttempts = 10

// rebuild empties a damaged ledger, unless its incarnation has been replaced already, and returns ErrNewIncarnation.
// incarnation is empty if the caller knows none. keys holds those of the script that has found the damage.
func (l *Ledger) rebuild(ctx context.Context, incarnation, reason string, keys []string) error {
	expected, dataKeys := incarnation, []string(nil)
	for range maxEmptyAttempts {
		answer, err := l.eval(ctx, emptyScript, expected, slices.Concat(l.keys.others(), keys, dataKeys), reason)
		if err != nil {
			return err
		} else if answer.text() == "format" {
			return laterFormatError(answer.text())
		}
		emptied := len(answer) == 0
		expected = answer.text()
		dataKeys = answer
		if emptied || (incarnation != "" && expected != "" && expected != incarnation) {
			return fmt.Errorf("%w, because it was damaged: %s", ErrNewIncarnation, reason)
		}
	}
	return fmt.Errorf("the ledger is damaged, and could not be emptied yet: %s", reason)
}

// rebuildIfDamaged returns err, unless that is about a value which cannot be decoded.
func (l *Ledger) rebuildIfDamaged(ctx context.Context, incarnation string, err error) error {
	if errors.Is(err, errDamaged) {
		return l.rebuild(ctx, incarnation, err.Error(), nil)
	}
	return err
}
