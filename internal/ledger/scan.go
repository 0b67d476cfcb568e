package ledger

import (
	"context"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

const (
	// MaxPageSize is the most entries that one script reads. It is the PageSize for a caller that reads to the end.
	MaxPageSize = 1000
	// pageBytes is the size after which a script stops reading.
	pageBytes = 2 << 20
)

// scan reads a range of a zset, with the values that a hash holds for its members.
type scan struct {
	incarnation string
	hash, index string
	lexRange
	// constraint is set when index is a constraint's index, whose members lack the constraint's key.
	constraint string
	// digestsOnly cuts each value after its first line.
	digestsOnly bool
	// Unless fence is empty, it must have the value token.
	fence, token string
	pageSize     int
}

// scanScript reads one page.
//
//	keys:  the hash, the index
//	args:  fence, token, from, to, the most entries, the most bytes, constraint, '1' for digests only
//	ok:    '1' if there may be more, then any number of (member, value)
//	fails: 'fenced' if the fence does not have the token; 'damaged'
const scanScript = checkIncarnation + lengthFunctions + `
local fence, token, from, to = take(), take(), take(), take()
local limit, room, constraint, digestsOnly = take(), tonumber(take()), take(), take()
if fence ~= '' and get(fences, fence) ~= token then return {'fenced'} end
local damage = findDamage(KEYS[9], KEYS[10])
if damage then return damage end
local found = redis.call('ZRANGEBYLEX', KEYS[10], from, to, 'LIMIT', 0, limit)
local answer = {'ok', #found == tonumber(limit) and '1' or '0'}
local fields, size = found, 2
if constraint ~= '' then
  fields = {}
  for i, member in ipairs(found) do fields[i] = member .. '\0' .. constraint end
end
for first = 1, #found, 16 do
  for i, value in ipairs(redis.call('HMGET', KEYS[9], unpack(fields, first, math.min(first + 15, #found)))) do
    local firstLineEnd = value and string.find(value, '\n', 1, true)
    if not firstLineEnd then return {'damaged', 'a value in ' .. nameOf(KEYS[9]) .. ' is missing or cut short'} end
    room = room - #value
    if digestsOnly == '1' then value = string.sub(value, 1, firstLineEnd - 1) end
    answer[size + 1], answer[size + 2], size = found[first + i - 1], value, size + 2
    if room < 0 then
      answer[2] = '1'
      return answer
    end
  end
end
return answer
`

// walk calls visit with each member and its value, in order, until visit returns false.
func (l *Ledger) walk(ctx context.Context, s scan, visit func(member, value string) bool) error {
	for more := true; more; {
		answer, err := l.run(ctx, scanScript, s.incarnation, []string{s.hash, s.index},
			s.fence, s.token, s.from, s.to, s.pageSize, pageBytes, s.constraint, s.digestsOnly)
		if err != nil {
			return err
		}
		for more = answer.text() == "1"; len(answer) > 0; {
			member := answer.text()
			s.from = "(" + member
			if !visit(member, answer.text()) {
				return nil
			}
		}
	}
	return nil
}

// newScan takes keys.findings or keys.feed, and a namespace or "" for all.
func (l *Ledger) newScan(incarnation string, keys []string, namespace string) scan {
	return scan{incarnation: incarnation, hash: keys[0], index: keys[1], lexRange: namespaceRange(namespace), pageSize: l.limits.pageSize}
}

// walkDigests calls visit with each member and the first line of its value.
func (l *Ledger) walkDigests(ctx context.Context, s scan, visit func(member, digest string)) error {
	s.digestsOnly = true
	return l.walk(ctx, s, func(member, digest string) bool {
		visit(member, digest)
		return true
	})
}

// StoredRecords calls visit with the digest of each record on the claim's kind.
func (s *Session) StoredRecords(ctx context.Context, claim Claim, visit func(key object.Key, constraint, digest string)) error {
	records := s.ledger.newScan(s.incarnation, s.ledger.keys.findings(claim.Kind.GroupKind()), "")
	return s.ledger.walkDigests(ctx, records, func(member, digest string) {
		key, constraint := decodeRecordKey(member)
		visit(key, constraint, digest)
	})
}

// StoredFeed returns the digest of each entry in the claim's feed.
func (s *Session) StoredFeed(ctx context.Context, claim Claim) (map[object.Key]object.Digest, error) {
	entries := s.ledger.newScan(s.incarnation, s.ledger.keys.feed(claim.stream()), "")
	digests := map[object.Key]object.Digest{}
	return digests, s.ledger.walkDigests(ctx, entries, func(member, digest string) { digests[decodeKey(member)] = object.Digest(digest) })
}

// Namespaces returns, sorted, the namespaces in which a kind has findings.
func (t *Term) Namespaces(ctx context.Context, kind schema.GroupKind) ([]string, error) {
	found, l := map[string]bool{}, t.ledger
	err := l.walkDigests(ctx, l.newScan(t.incarnation, l.keys.findings(kind), ""), func(member, _ string) {
		found[decodeKey(member).Namespace] = true
	})
	return slices.Sorted(maps.Keys(found)), err
}
