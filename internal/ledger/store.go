package ledger

import "context"

// Store is a hash in which the leader keeps values that mean nothing to the ledger.
type Store string

// The stores.
const (
	TrendStore        Store = "trend"
	NotificationStore Store = "notifications"
)

// loadStoreScript:
//
//	keys:  the store
//	args:  the fields whose values the caller has
//	ok:    any number of (field, value or '' if the caller has it)
const loadStoreScript = checkIncarnation + `
local known, answer = {}, {'ok'}
while taken < #ARGV do known[take()] = true end
for _, field in ipairs(redis.call('HKEYS', KEYS[9])) do
  answer[#answer + 1] = field
  answer[#answer + 1] = known[field] and '' or get(KEYS[9], field)
end
return answer
`

// Load returns a store's fields. The values of the known fields are left empty.
func (l *Ledger) Load(ctx context.Context, incarnation string, store Store, known ...string) (map[string]string, error) {
	args := make([]any, len(known))
	for i, field := range known {
		args[i] = field
	}
	answer, err := l.run(ctx, loadStoreScript, incarnation, l.keys.single(string(store)), args...)
	return answer.pairs(), err
}

// Load is Ledger.Load in the term's incarnation.
func (t *Term) Load(ctx context.Context, store Store) (map[string]string, error) {
	return t.ledger.Load(ctx, t.incarnation, store)
}

// saveStoreScript:
//
//	keys:  the store
//	args:  any number of (field, value or '' to delete)
//	ok:    the number of fields
const saveStoreScript = `
while taken < #ARGV do
  local field, value = take(), take()
  if value == '' then redis.call('HDEL', KEYS[9], field) else redis.call('HSET', KEYS[9], field, value) end
end
return {'ok', decimal(redis.call('HLEN', KEYS[9]))}
`

// Save sets fields of a store all at once, and deletes those with an empty value. It writes even in a full Redis, so the
// caller must bound the store. It returns how many fields there are, from which the caller can tell that some were lost.
func (t *Term) Save(ctx context.Context, store Store, changes map[string]string) (fields int, err error) {
	args := []any{t.token}
	for field, value := range changes {
		args = append(args, field, value)
	}
	answer, err := t.ledger.run(ctx, checkTerm+saveStoreScript, t.incarnation, t.ledger.keys.single(string(store)), args...)
	t.ledger.storeWrites.Add(1)
	return int(answer.number()), err
}
