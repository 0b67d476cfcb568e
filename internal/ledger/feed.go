package ledger

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// Feed names a synced feed. Reads fail with ErrFenced once the plan no longer has a synced feed with this token.
type Feed struct {
	Incarnation string
	// Stream is a kind's name, followed by its selection key if it has one.
	Stream string
	Token  string
}

// FeedPosition is a place in a feed's log. The zero value is its start.
type FeedPosition struct {
	Number int64
	// ID is random, so a position cannot recur after Redis has lost writes.
	ID string
}

// checkFeed starts the scripts that read a feed's log. entry returns the ID and the object of a log entry.
//
//	keys:  keys.feed
//	args:  the feed's synced fence, its token
//	fails: 'fenced' if the fence does not have the token; 'damaged'
const checkFeed = checkIncarnation + lengthFunctions + `
local feed, log = KEYS[9], KEYS[11]
if get(fences, take()) ~= take() then return {'fenced'} end
local damage = findDamage(feed, log)
if damage then return damage end
local head = tonumber(get(log, 'head')) or 0
local function entry(number)
  local text = get(log, decimal(number))
  local a = string.find(text, ' ', 1, true)
  local b = a and string.find(text, ' ', a + 1, true)
  if not b then return '' end
  return string.sub(text, 1, a - 1), string.sub(text, b + 1)
end
`

func (l *Ledger) readLog(ctx context.Context, feed Feed, script string, args ...any) (reply, error) {
	args = append([]any{syncedFence(feed.Stream), feed.Token}, args...)
	return l.run(ctx, checkFeed+script, feed.Incarnation, l.keys.feed(feed.Stream), args...)
}

// headScript:
//
//	ok:    the number and the ID of the log's last entry
const headScript = `
return {'ok', decimal(head), (entry(head))}
`

// FeedSnapshot calls visit with each object of a feed. The snapshot is not atomic, and becomes
// consistent once the changes after the returned position are applied.
func (l *Ledger) FeedSnapshot(ctx context.Context, feed Feed, visit func(object.Raw)) (FeedPosition, error) {
	answer, err := l.readLog(ctx, feed, headScript)
	if err != nil {
		return FeedPosition{}, err
	}
	s := l.newScan(feed.Incarnation, l.keys.feed(feed.Stream), "")
	s.fence, s.token = syncedFence(feed.Stream), feed.Token
	var damaged error
	err = l.walk(ctx, s, func(member, value string) bool {
		var raw object.Raw
		if raw, damaged = decodeFeedEntry(member, value); damaged == nil {
			visit(raw)
		}
		return damaged == nil
	})
	return FeedPosition{Number: answer.number(), ID: answer.text()}, l.rebuildIfDamaged(ctx, feed.Incarnation, cmp.Or(err, damaged))
}

// changesScript reads one page of the log.
//
//	args:  the position's number and ID, the most entries, the most bytes
//	ok:    the new position's number and ID, '1' if there is more, then any number of (object, current entry or '')
//	fails: 'trimmed' if the log starts after the position; 'lost-write' if the log does not contain it
const changesScript = `
local number, id, limit, room = tonumber(take()), take(), tonumber(take()), tonumber(take())
if number > head then return {'lost-write'} end
if number < head and entry(math.max(number, 1)) == '' then return {'trimmed'} end
if number > 0 and entry(number) ~= id then return {'lost-write'} end
local answer, sent, last = {'ok', '', '', ''}, {}, math.min(head, number + limit)
while number < last and room > 0 do
  local object
  number = number + 1
  id, object = entry(number)
  if not object then return {'damaged', 'an entry of ' .. nameOf(log) .. ' is missing or cut short'} end
  if not sent[object] then
    sent[object] = true
    local value = get(feed, object)
    room = room - #value
    answer[#answer + 1] = object
    answer[#answer + 1] = value
  end
end
answer[2], answer[3], answer[4] = decimal(number), id, number < head and '1' or '0'
return answer
`

// FeedChanges calls visit with the current version, or the deletion, of each object that
// has changed after a position. It returns the end of the log.
func (l *Ledger) FeedChanges(ctx context.Context, feed Feed, after FeedPosition, visit func(object.Raw)) (FeedPosition, error) {
	for more := true; more; {
		answer, err := l.readLog(ctx, feed, changesScript, after.Number, after.ID, l.limits.pageSize, pageBytes)
		if err != nil {
			return after, err
		}
		after = FeedPosition{Number: answer.number(), ID: answer.text()}
		more = answer.text() == "1"
		for len(answer) > 0 {
			raw, err := decodeFeedEntry(answer.text(), answer.text())
			if err != nil {
				return after, l.rebuildIfDamaged(ctx, feed.Incarnation, err)
			}
			visit(raw)
		}
	}
	return after, nil
}

// decodeFeedEntry takes an empty value for a deletion.
func decodeFeedEntry(member, value string) (object.Raw, error) {
	key := decodeKey(member)
	if value == "" {
		return object.Raw{Key: key}, nil
	}
	digest, body, _ := strings.Cut(value, "\n")
	return checkedRaw(key, []byte(body), digest)
}

// checkedRaw returns a stored object, if it has the digest that was stored with it.
func checkedRaw(key object.Key, body []byte, digest string) (object.Raw, error) {
	raw := object.NewRaw(key, body)
	if string(raw.Digest) != digest {
		return raw, fmt.Errorf("the copy of %s %w", key, errDamaged)
	}
	return raw, nil
}

// feedEntriesScript stops early once it has read enough bytes.
//
//	keys:  keys.feed
//	args:  the most bytes to read, then the objects
//	ok:    each object's entry, or ''
//	fails: 'damaged'
const feedEntriesScript = lengthFunctions + `
local damage = findDamage(KEYS[9])
if damage then return damage end
local room, answer = tonumber(take()), {'ok'}
while taken < #ARGV and room > 0 do
  answer[#answer + 1] = get(KEYS[9], take())
  room = room - #answer[#answer]
end
return answer
`

// FeedEntries returns what the slice's feed now holds for each key, in order: the object, or its deletion. It works before the
// feed is synced, and fails if the ledger has lost a commit of this session.
func (s *Session) FeedEntries(ctx context.Context, claim Claim, keys []object.Key) ([]object.Raw, error) {
	objects := make([]object.Raw, 0, len(keys))
	for len(objects) < len(keys) {
		page := keys[len(objects):min(len(objects)+s.ledger.limits.pageSize, len(keys))]
		args := []any{pageBytes}
		for _, key := range page {
			args = append(args, encodeKey(key))
		}
		values, err := s.run(ctx, feedEntriesScript, s.ledger.keys.feed(claim.stream()), args...)
		if err != nil {
			return nil, err
		}
		for i, value := range values {
			raw, err := decodeFeedEntry(encodeKey(page[i]), value)
			if err != nil {
				return nil, s.ledger.rebuildIfDamaged(ctx, s.incarnation, err)
			}
			objects = append(objects, raw)
		}
	}
	return objects, nil
}

// feedHeadScript:
//
//	keys:  keys.feed
//	ok:    the number of the log's last entry
const feedHeadScript = `
return {'ok', decimal(tonumber(get(KEYS[11], 'head')) or 0)}
`

// FeedHead returns the FeedPosition.Number that includes everything committed to the claim's feed so far.
func (s *Session) FeedHead(ctx context.Context, claim Claim) (int64, error) {
	answer, err := s.run(ctx, feedHeadScript, s.ledger.keys.feed(claim.stream()))
	return answer.number(), err
}
