package ledger

// lengthFunctions is for the scripts on keys whose loss would pass for a right answer: findings, feeds, partitions and the journal.
// Redis does not tell an empty key from a lost one, so meta holds how many entries each should have.
//
// A script adds and removes their entries with change, and then calls saveLengths. drop removes a whole key.
// findDamage returns the answer 'damaged' if one of some keys has another length. It finds nothing in a ledger of an
// earlier format, until Term.Verify has stored the lengths.
const lengthFunctions = `
local function nameOf(key) return string.sub(key, #meta - 3) end
local function addTo(key, field, delta)
  if delta ~= 0 and redis.call('HINCRBY', key, field, decimal(delta)) == 0 then redis.call('HDEL', key, field) end
end
local lengthChanges = {}
local function change(command, key, ...)
  local entries = redis.call(command, key, ...)
  lengthChanges[key] = (lengthChanges[key] or 0) + ((command == 'HDEL' or command == 'ZREM') and -entries or entries)
  return entries
end
local function saveLengths()
  for key, delta in pairs(lengthChanges) do addTo(meta, 'length:' .. nameOf(key), delta) end
  lengthChanges = {}
end
local function drop(key)
  redis.call('UNLINK', key)
  redis.call('HDEL', meta, 'length:' .. nameOf(key), 'bytes:' .. nameOf(key))
end
local function length(key)
  local family = string.match(nameOf(key), '^%a+')
  return redis.call((family == 'objects' or family == 'rule' or family == 'index') and 'ZCARD' or 'HLEN', key)
end
local function findDamage(...)
  for _, key in ipairs({...}) do
    local found, expected = length(key), tonumber(get(meta, 'length:' .. nameOf(key))) or 0
    if found ~= expected and get(meta, 'lengths') ~= '' then
      return {'damaged', nameOf(key) .. ' has ' .. decimal(found) .. ' entries instead of ' .. decimal(expected)}
    end
  end
end
`
