package ledger

import (
	"context"
	"slices"
	"strings"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// A scan reads this much with one script.
const (
	scanEntries = 1000
	scanBytes   = 2 << 20
)

// scan is a walk through an index and the hash that it orders.
type scan struct {
	incarnation string
	hash, index string
	lexRange
	// constraint is set when the index is a rule's, whose members lack it.
	constraint string
	// digestsOnly cuts each value after its first line.
	digestsOnly bool
	// fence must have the value token, unless it is empty.
	fence, token string
	pageSize     int
}

// scanScript answers with '1' if there may be more, then members and their values.
//
//	keys: the hash, the index
//	args: the fields of a scan
const scanScript = checkIncarnation + `
local fence, token, from, to, limit, room, constraint, digestsOnly = take(), take(), take(), take(), take(), tonumber(take()), take(), take()
if fence ~= '' and get(fences, fence) ~= token then return {'fenced'} end
local found = redis.call('ZRANGEBYLEX', KEYS[10], from, to, 'LIMIT', 0, limit)
local answer = {'ok', #found == tonumber(limit) and '1' or '0'}
local fields, size = found, 2
if constraint ~= '' then
  fields = {}
  for i, member in ipairs(found) do fields[i] = member .. '\0' .. constraint end
end
for first = 1, #found, 16 do
  for i, value in ipairs(redis.call('HMGET', KEYS[9], unpack(fields, first, math.min(first + 15, #found)))) do
    value = value or ''
    room = room - #value
    if digestsOnly == '1' then value = string.sub(value, 1, (string.find(value, '\n', 1, true) or 1) - 1) end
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
		answer, err := l.run(ctx, scriptCall{script: scanScript, incarnation: s.incarnation, keys: []string{s.hash, s.index}, args: []any{
			s.fence, s.token, s.from, s.to, s.pageSize, scanBytes, s.constraint, s.digestsOnly,
		}})
		if err != nil {
			return err
		}
		for more = answer.text() == "1"; len(answer) > 0; {
			member := answer.text()
			if s.from = "(" + member; !visit(member, answer.text()) {
				return nil
			}
		}
	}
	return nil
}

func (l *Ledger) recordScan(incarnation string, kind object.Kind) scan {
	keys := l.keys.findings(kind.GroupKind())
	return scan{incarnation: incarnation, hash: keys[0], index: keys[1], lexRange: prefixRange(), pageSize: scanEntries}
}

func (l *Ledger) feedScan(incarnation, stream string) scan {
	keys := l.keys.feed(stream)
	return scan{incarnation: incarnation, hash: keys[0], index: keys[1], lexRange: prefixRange(), pageSize: scanEntries}
}

// StoredRecords calls visit with the digest of each record in a slice.
func (s *Session) StoredRecords(ctx context.Context, claim Claim, visit func(key object.Key, constraint, digest string)) error {
	records := s.ledger.recordScan(s.incarnation, claim.Kind)
	records.lexRange, records.digestsOnly = namespaceRange(claim.Namespace), true
	return s.ledger.walk(ctx, records, func(member, digest string) bool {
		key, constraint := decodeRecordKey(member)
		visit(key, constraint, digest)
		return true
	})
}

// StoredFeed returns the digest of each feed entry in a slice.
func (s *Session) StoredFeed(ctx context.Context, claim Claim) (map[object.Key]object.Digest, error) {
	entries := s.ledger.feedScan(s.incarnation, claim.stream())
	entries.lexRange, entries.digestsOnly = namespaceRange(claim.Namespace), true
	digests := map[object.Key]object.Digest{}
	return digests, s.ledger.walk(ctx, entries, func(member, digest string) bool {
		digests[decodeKey(member)] = object.Digest(digest)
		return true
	})
}

// Namespaces returns those in which a stream has findings or feed entries.
func (t *Term) Namespaces(ctx context.Context, kind object.Kind, view string) ([]string, error) {
	scans := []scan{t.ledger.feedScan(t.incarnation, kind.String()+view)}
	if view == "" {
		scans = append(scans, t.ledger.recordScan(t.incarnation, kind))
	}
	var found []string
	for _, s := range scans {
		s.digestsOnly = true
		err := t.ledger.walk(ctx, s, func(member, _ string) bool {
			if namespace, _, _ := strings.Cut(member, separator); len(found) == 0 || found[len(found)-1] != namespace {
				found = append(found, namespace)
			}
			return true
		})
		if err != nil {
			return nil, err
		}
	}
	slices.Sort(found)
	return slices.Compact(found), nil
}
