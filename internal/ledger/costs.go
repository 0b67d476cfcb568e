package ledger

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// keys: the costs
// args: the worker's costs
const setCostsScript = `
redis.call('HSET', KEYS[9], worker, take())
for _, name in ipairs(redis.call('HKEYS', KEYS[9])) do
  if get(members, name) == '' then redis.call('HDEL', KEYS[9], name) end
end
return {'ok'}
`

// SetCosts replaces the worker's. They stay out of its report, which would wake the leader with each evaluation.
func (s *Session) SetCosts(ctx context.Context, costs []byte) error {
	_, err := s.run(ctx, setCostsScript, s.ledger.keys.named("", "costs"), costs)
	return err
}

const costsScript = checkIncarnation + `
local answer = {'ok'}
for _, worker in ipairs(redis.call('HKEYS', members)) do answer[#answer + 1] = get(KEYS[9], worker) end
return answer
`

// Costs returns those of each member. They are empty for one that has posted none.
func (l *Ledger) Costs(ctx context.Context, incarnation string) ([]string, error) {
	return l.run(ctx, scriptCall{script: costsScript, incarnation: incarnation, keys: l.keys.named("", "costs")})
}

// keys: keys.rule for each kind
const countViolatingObjectsScript = checkIncarnation + `
local sum = 0
for i = 9, #KEYS do sum = sum + redis.call('ZCARD', KEYS[i]) end
return {'ok', decimal(sum)}
`

// CountViolatingObjects counts the objects of some kinds on which the constraint with a key has findings.
func (l *Ledger) CountViolatingObjects(ctx context.Context, incarnation, constraint string, kinds []schema.GroupKind) (int, error) {
	keys := make([]string, len(kinds))
	for i, kind := range kinds {
		keys[i] = l.keys.constraintIndex(kind, constraint)
	}
	answer, err := l.run(ctx, scriptCall{script: countViolatingObjectsScript, incarnation: incarnation, keys: keys})
	return int(answer.number()), err
}
