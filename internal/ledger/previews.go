package ledger

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// MaxPreviews is how many previews a pool works on at once.
const MaxPreviews = 2

// ErrTooManyPreviews means that MaxPreviews are open already.
var ErrTooManyPreviews = fmt.Errorf("the pool works on at most %d previews at once; try again shortly", MaxPreviews)

// ErrPreviewEnded means that a preview was ended, or has timed out.
var ErrPreviewEnded = errors.New("the preview is over")

// previewFunctions is for the scripts on previews. prune removes one preview and all that have timed out, so that a
// coordinator that dies leaves nothing behind for long, and returns the others. saveOpen stores the open IDs.
//
//	keys:  the previews
const previewFunctions = `
local previews = KEYS[9]
local function timeLeft(id) return (tonumber(get(previews, id)) or 0) - clock() end
local function prune(ended)
  local open, isOpen = {}, {}
  for id in string.gmatch(get(meta, 'previews'), '%S+') do
    if id ~= ended and timeLeft(id) > 0 then open[#open + 1], isOpen[id] = id, true end
  end
  for _, field in ipairs(redis.call('HKEYS', previews)) do
    if not isOpen[string.match(field, '^%w+')] then redis.call('HDEL', previews, field) end
  end
  return open
end
local function saveOpen(open)
  redis.call('HSET', meta, 'previews', table.concat(open, ' '))
  announce('previews')
  return {'ok'}
end
`

// startPreviewScript:
//
//	args:  the ID, the most that may be open, the timeout in milliseconds, the request
//	ok:    'full' if too many are open
const startPreviewScript = checkMigrated + previewFunctions + `
local id, most, limit = take(), tonumber(take()), tonumber(take())
local open = prune(id)
if #open >= most then return {'ok', 'full'} end
open[#open + 1] = id
redis.call('HSET', previews, id, decimal(clock() + limit), id .. '\0', take())
return saveOpen(open)
`

// StartPreview opens a preview, whose ID must come from NewToken. Workers find it in State.Previews.
func (l *Ledger) StartPreview(ctx context.Context, incarnation, id string, request []byte, limit time.Duration) error {
	defer l.listeners.notify(TopicPreviews)
	answer, err := l.run(ctx, startPreviewScript, incarnation, l.keys.single("previews"),
		id, MaxPreviews, limit.Milliseconds(), request)
	if answer.text() == "full" {
		return ErrTooManyPreviews
	}
	return err
}

// previewRequestScript:
//
//	args:  the ID
//	ok:    the milliseconds left, the request
const previewRequestScript = previewFunctions + `
local id = take()
return {'ok', decimal(timeLeft(id)), get(previews, id .. '\0')}
`

// PreviewRequest returns a preview's request, and the time that it has left.
func (s *Session) PreviewRequest(ctx context.Context, id string) ([]byte, time.Duration, error) {
	answer, err := s.run(ctx, previewRequestScript, s.ledger.keys.single("previews"), id)
	left := time.Duration(answer.number()) * time.Millisecond
	if err == nil && left <= 0 {
		err = ErrPreviewEnded
	}
	return []byte(answer.text()), left, err
}

// setPreviewResultScript:
//
//	args:  the ID, the result
const setPreviewResultScript = previewFunctions + `
local id = take()
if timeLeft(id) > 0 then redis.call('HSET', previews, id .. '\0' .. worker, take()) end
return {'ok'}
`

// SetPreviewResult stores the worker's part of a preview, unless that has ended.
func (s *Session) SetPreviewResult(ctx context.Context, id string, result []byte) error {
	_, err := s.run(ctx, setPreviewResultScript, s.ledger.keys.single("previews"), id, result)
	return err
}

// previewResultsScript:
//
//	args:  the ID, then the workers
//	ok:    any number of (worker, result)
const previewResultsScript = checkIncarnation + previewFunctions + `
local id, answer = take(), {'ok'}
while taken < #ARGV do
  local worker = take()
  local body = get(previews, id .. '\0' .. worker)
  if body ~= '' or get(members, worker) == '' then
    answer[#answer + 1] = worker
    answer[#answer + 1] = body
  end
end
return answer
`

// PreviewResults returns the results so far, by worker. A worker that has left the pool without one has an empty result.
func (l *Ledger) PreviewResults(ctx context.Context, incarnation, id string, workers []string) (map[string]string, error) {
	args := []any{id}
	for _, worker := range workers {
		args = append(args, worker)
	}
	answer, err := l.run(ctx, previewResultsScript, incarnation, l.keys.single("previews"), args...)
	return answer.pairs(), err
}

// endPreviewScript:
//
//	args:  the ID
const endPreviewScript = previewFunctions + `
return saveOpen(prune(take()))
`

// EndPreview removes a preview, in any incarnation, and so stops the work on it.
func (l *Ledger) EndPreview(ctx context.Context, id string) error {
	defer l.listeners.notify(TopicPreviews)
	_, err := l.run(ctx, endPreviewScript, "", l.keys.single("previews"), id)
	return err
}
