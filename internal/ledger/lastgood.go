package ledger

import "context"

// lastGoodScript:
//
//	keys:  lastgood
//	ok:    any number of (name, text)
const lastGoodScript = checkIncarnation + `
local answer = redis.call('HGETALL', KEYS[9])
table.insert(answer, 1, 'ok')
return answer
`

// LastGood returns, by name, the last versions that loaded of policies and data that are broken now.
func (l *Ledger) LastGood(ctx context.Context, incarnation string) (map[string]string, error) {
	answer, err := l.run(ctx, lastGoodScript, incarnation, l.keys.single("lastgood"))
	return answer.pairs(), err
}

// LastGood is Ledger.LastGood in the term's incarnation.
func (t *Term) LastGood(ctx context.Context) (map[string]string, error) {
	return t.ledger.LastGood(ctx, t.incarnation)
}

// saveLastGoodScript:
//
//	keys:  lastgood
//	args:  the name, the text or '' to delete
const saveLastGoodScript = `
local name, text = take(), take()
if text == '' then redis.call('HDEL', KEYS[9], name) else redis.call('HSET', KEYS[9], name, text) end
return {'ok'}
`

// SaveLastGood stores a text, or removes it when it is empty.
func (t *Term) SaveLastGood(ctx context.Context, name, text string) error {
	return t.run(ctx, saveLastGoodScript, t.ledger.keys.single("lastgood"), name, text)
}
