package ledger

import (
	"context"
	"strings"
	"time"
)

const lastGoodScript = `
local answer = redis.call('HGETALL', KEYS[9])
table.insert(answer, 1, 'ok')
return answer
`

// LastGood returns, by name, the texts that stand in for broken policies and data.
func (l *Ledger) LastGood(ctx context.Context, incarnation string) (map[string]string, error) {
	answer, err := l.run(ctx, scriptCall{script: checkIncarnation + lastGoodScript, incarnation: incarnation, keys: l.keys.named("", "lastgood")})
	return answer.pairs(), err
}

// LastGood is Ledger.LastGood in the term's incarnation.
func (t *Term) LastGood(ctx context.Context) (map[string]string, error) {
	return t.ledger.LastGood(ctx, t.incarnation)
}

// args: the name, the text or nothing
const saveLastGoodScript = `
local name, text = take(), take()
if text == '' then redis.call('HDEL', KEYS[9], name) else redis.call('HSET', KEYS[9], name, text) end
return {'ok'}
`

// SaveLastGood stores a text, or removes it when it is empty.
func (t *Term) SaveLastGood(ctx context.Context, name, text string) error {
	return t.run(ctx, saveLastGoodScript, t.ledger.keys.named("", "lastgood"), name, text)
}

// OPARecord is the status of one OPA.
type OPARecord struct {
	Body []byte
	// TTL is how much longer it is kept. Age is set when it is read.
	TTL, Age time.Duration
}

// exchangeOPARecordsScript needs no incarnation, since a notice vouches for nothing in the ledger.
//
//	args: the most to keep, then any number of (name, life in milliseconds, body)
const exchangeOPARecordsScript = `
local now, most = clock(), tonumber(take())
while taken < #ARGV do
  local name, life, body = take(), tonumber(take()), take()
  if redis.call('HLEN', KEYS[9]) < most or get(KEYS[9], name) ~= '' then
    redis.call('HSET', KEYS[9], name, decimal(now + life) .. ' ' .. decimal(now) .. ' ' .. body)
  end
end
local answer, all = {'ok', decimal(now)}, redis.call('HGETALL', KEYS[9])
for i = 1, #all, 2 do
  if tonumber(string.sub(all[i + 1], 1, string.find(all[i + 1], ' ', 1, true) - 1)) <= now then
    redis.call('HDEL', KEYS[9], all[i])
  else
    answer[#answer + 1] = all[i + 1]
  end
end
return answer
`

// maxOPARecords bounds what status reports can make Redis hold.
const maxOPARecords = 10000

// ExchangeOPARecords stores notices, by name, and returns all that are alive.
func (l *Ledger) ExchangeOPARecords(ctx context.Context, posted map[string]OPARecord) ([]OPARecord, error) {
	args := []any{maxOPARecords}
	for name, notice := range posted {
		args = append(args, name, notice.TTL.Milliseconds(), notice.Body)
	}
	answer, err := l.run(ctx, scriptCall{script: exchangeOPARecordsScript, keys: l.keys.named("", "opas"), args: args})
	now := answer.number()
	notices := make([]OPARecord, len(answer))
	for i, stored := range answer {
		fields := reply(strings.SplitN(stored, " ", 3))
		notices[i] = OPARecord{TTL: age(fields.number(), now), Age: age(now, fields.number()), Body: []byte(fields.text())}
	}
	return notices, err
}
