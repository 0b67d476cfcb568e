package ledger

import "context"

// setCostsScript also deletes the costs of workers that have left.
//
//	keys:  the costs
//	args:  the worker's costs
const setCostsScript = `
redis.call('HSET', KEYS[9], worker, take())
for _, name in ipairs(redis.call('HKEYS', KEYS[9])) do
  if get(members, name) == '' then redis.call('HDEL', KEYS[9], name) end
end
return {'ok'}
`

// SetCosts replaces the worker's costs. They are not in its report, which would then wake the leader after each evaluation.
func (s *Session) SetCosts(ctx context.Context, costs []byte) error {
	_, err := s.run(ctx, setCostsScript, s.ledger.keys.single("costs"), costs)
	return err
}

// costsScript:
//
//	keys:  the costs
//	ok:    each member's costs, or ''
const costsScript = checkIncarnation + `
local answer = {'ok'}
for _, worker in ipairs(redis.call('HKEYS', members)) do answer[#answer + 1] = get(KEYS[9], worker) end
return answer
`

// Costs returns each member's costs. They are empty for a member that has stored none.
func (l *Ledger) Costs(ctx context.Context, incarnation string) ([]string, error) {
	return l.run(ctx, costsScript, incarnation, l.keys.single("costs"))
}
