package ledger

import (
	"context"
	"strings"
	"time"
)

// OPARecord is the encoded status of one OPA.
type OPARecord struct {
	Body []byte
	// TTL is how much longer it is kept. Age is set when it is read.
	TTL, Age time.Duration
}

// exchangeOPARecordsScript also deletes expired records. It checks no incarnation, since they do not describe stored data.
//
//	keys:  the OPAs
//	args:  the most to keep, then any number of (name, TTL in milliseconds, body)
//	ok:    the time, then each live record
const exchangeOPARecordsScript = `
local now, most = clock(), tonumber(take())
while taken < #ARGV do
  local name, ttl, body = take(), tonumber(take()), take()
  if redis.call('HLEN', KEYS[9]) < most or get(KEYS[9], name) ~= '' then
    redis.call('HSET', KEYS[9], name, decimal(now + ttl) .. ' ' .. decimal(now) .. ' ' .. body)
  end
end
local answer, all = {'ok', decimal(now)}, redis.call('HGETALL', KEYS[9])
for i = 1, #all, 2 do
  if tonumber(string.match(all[i + 1], '^%d+') or 0) <= now then
    redis.call('HDEL', KEYS[9], all[i])
  else
    answer[#answer + 1] = all[i + 1]
  end
end
return answer
`

// maxOPARecords bounds what status reports can make Redis hold.
const maxOPARecords = 10000

// ExchangeOPARecords stores records, by name, and returns all that have not expired.
func (l *Ledger) ExchangeOPARecords(ctx context.Context, posted map[string]OPARecord) ([]OPARecord, error) {
	args := []any{maxOPARecords}
	for name, record := range posted {
		args = append(args, name, record.TTL.Milliseconds(), record.Body)
	}
	answer, err := l.run(ctx, exchangeOPARecordsScript, "", l.keys.single("opas"), args...)
	now := answer.number()
	records := make([]OPARecord, len(answer))
	for i, stored := range answer {
		fields := reply(strings.SplitN(stored, " ", 3))
		records[i] = OPARecord{TTL: age(fields.number(), now), Age: age(now, fields.number()), Body: []byte(fields.text())}
	}
	return records, err
}
