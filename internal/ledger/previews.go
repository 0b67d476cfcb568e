package ledger

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// MaxPreviews is how many previews a pool works on at once.
const MaxPreviews = 2

// ErrTooManyPreviews means that MaxPreviews are open.
var ErrTooManyPreviews = fmt.Errorf("the pool works on at most %d previews at once; try again shortly", MaxPreviews)

// ErrPreviewEnded means that a preview has ended, or has run out of time.
var ErrPreviewEnded = errors.New("the preview is over")

// previewFunctions starts the scripts on previews. tidy removes one and those that have run out of
// time, so that an asker who dies leaves nothing for long, and returns the others.
//
//	keys: the previews
const previewFunctions = `
local previews = KEYS[9]
local function timeLeft(id) return (tonumber(get(previews, id)) or 0) - clock() end
local function tidy(ended)
  local open, isOpen = {}, {}
  for id in string.gmatch(get(meta, 'previews'), '%S+') do
    if id ~= ended and timeLeft(id) > 0 then open[#open + 1], isOpen[id] = id, true end
  end
  for _, field in ipairs(redis.call('HKEYS', previews)) do
    if not isOpen[string.match(field, '^%w+')] then redis.call('HDEL', previews, field) end
  end
  return open
end
local function list(open)
  redis.call('HSET', meta, 'previews', table.concat(open, ' '))
  announce('previews')
  return {'ok'}
end
`

func (k keys) previews() []string { return k.named("", "previews") }

// args: the ID, the most that may be open, the time limit in milliseconds, the question
const startPreviewScript = checkIncarnation + previewFunctions + `
local id, most, limit = take(), tonumber(take()), tonumber(take())
local open = tidy(id)
if #open >= most then return {'ok', 'full'} end
open[#open + 1] = id
redis.call('HSET', previews, id, decimal(clock() + limit), id .. '\0', take())
return list(open)
`

// StartPreview opens a preview, under a Token. Workers find it in State.Previews.
func (l *Ledger) StartPreview(ctx context.Context, incarnation, id string, question []byte, limit time.Duration) error {
	defer l.listeners.notify(TopicPreviews)
	answer, err := l.run(ctx, scriptCall{script: startPreviewScript, incarnation: incarnation, keys: l.keys.previews(), args: []any{id, MaxPreviews, limit.Milliseconds(), question}})
	if answer.text() == "full" {
		return ErrTooManyPreviews
	}
	return err
}

// args: the ID
const previewRequestScript = previewFunctions + `
local id = take()
return {'ok', decimal(timeLeft(id)), get(previews, id .. '\0')}
`

// PreviewRequest returns what a preview asks, and the time that it has left.
func (s *Session) PreviewRequest(ctx context.Context, id string) ([]byte, time.Duration, error) {
	answer, err := s.run(ctx, previewRequestScript, s.ledger.keys.previews(), id)
	left := time.Duration(answer.number()) * time.Millisecond
	if err == nil && left <= 0 {
		err = ErrPreviewEnded
	}
	return []byte(answer.text()), left, err
}

// args: the ID, the answer
const setPreviewResultScript = previewFunctions + `
local id = take()
if timeLeft(id) > 0 then redis.call('HSET', previews, id .. '\0' .. worker, take()) end
return {'ok'}
`

// SetPreviewResult stores the worker's part of a preview, unless that is over.
func (s *Session) SetPreviewResult(ctx context.Context, id string, answer []byte) error {
	_, err := s.run(ctx, setPreviewResultScript, s.ledger.keys.previews(), id, answer)
	return err
}

// args: the ID, then workers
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

// PreviewResults returns those that the workers have given. A worker that has left the pool
// without one has an empty answer.
func (l *Ledger) PreviewResults(ctx context.Context, incarnation, id string, workers []string) (map[string]string, error) {
	args := []any{id}
	for _, worker := range workers {
		args = append(args, worker)
	}
	answer, err := l.run(ctx, scriptCall{script: previewResultsScript, incarnation: incarnation, keys: l.keys.previews(), args: args})
	return answer.pairs(), err
}

// args: the ID
const endPreviewScript = previewFunctions + `
return list(tidy(take()))
`

// EndPreview removes a preview, in any incarnation, and so stops the work on it.
func (l *Ledger) EndPreview(ctx context.Context, id string) error {
	defer l.listeners.notify(TopicPreviews)
	_, err := l.run(ctx, scriptCall{script: endPreviewScript, keys: l.keys.previews(), args: []any{id}})
	return err
}
