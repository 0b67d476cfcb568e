package preview

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

const (
	// answerPoll is the time between looks for answers.
	answerPoll = 40 * time.Millisecond
	// farewell bounds the request to end a preview.
	farewell = 2 * time.Second
)

// Asker runs previews, on any coordinator. It is safe for concurrent use.
type Asker struct {
	Rules
	Ledger *ledger.Ledger
	// Compiler lends the templates that it has compiled, and is not changed.
	Compiler *policy.Compiler
	Discover func(context.Context) (object.Catalog, error)
	// Own holds the pool's own objects, which are never audited.
	Own []finding.Object

	// running bounds the compiling, which comes before the ledger's own bound.
	running atomic.Int32
}

// Preview takes a Request that has been checked. It fails with ledger.ErrTooManyPreviews, or
// when the pool cannot start on it.
func (a *Asker) Preview(ctx context.Context, request Request) (Result, error) {
	defer a.running.Add(-1)
	if a.running.Add(1) > ledger.MaxPreviews {
		return Result{}, ledger.ErrTooManyPreviews
	}
	ctx, cancel := context.WithTimeout(ctx, request.Timeout)
	defer cancel()
	view, err := pool.NewObserver(a.Ledger, ledger.Parts{Policies: true, Pool: true}).Read(ctx)
	if err != nil {
		return Result{}, err
	} else if view.Plan == nil || !view.Plan.Whole {
		return Result{}, errors.New("the first audit has not finished")
	}
	policies, err := view.DecodePolicies()
	if err != nil {
		return Result{}, err
	}
	catalog, err := a.Discover(ctx)
	if err != nil {
		return Result{}, err
	}

	options, compiler := policies.Options, a.Compiler.Fork()
	options.AllowNetwork = false
	proposed, attempt := request.appliedTo(policies.Documents), policy.Attempt{Known: policies.Trials}
	before, err := compiler.CompileWith(ctx, policies.Documents, options, attempt)
	if err != nil {
		return Result{}, compileError(err)
	}
	after, err := compiler.CompileWith(ctx, proposed, options, attempt)
	if err != nil {
		return Result{}, compileError(err)
	}
	current, next := a.newVersion(policies.Documents, before, catalog), a.newVersion(proposed, after, catalog)
	c := newChange(request.Proposal, current, next, catalog, a.Rules)
	q := question{Options: options, Before: c.sideOf(c.before), After: c.sideOf(c.after), Stored: c.stored(), Own: a.Own, Limit: request.Limit}
	problems := c.problems()
	if !view.Led() {
		problems = append(problems, finding.Gap(finding.NoLeader, finding.Component("coordinator"), "there is no leader, so the pool's policies and namespaces may be out of date"))
	}
	if q.Tasks, err = divide(view, q.resources(view)); err != nil {
		return Result{}, err
	}
	answers, err := a.ask(ctx, view.Incarnation, q)
	return newResult(c.affected, problems, answers, request.Limit), err
}

func compileError(err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		return errors.New("the policies have not compiled within the preview's time limit (--timeout)")
	}
	return err
}

// resources returns the kinds on which either side has findings, or may have.
func (q question) resources(view pool.View) []object.Resource {
	all := slices.Concat(q.Before.Audited, q.After.Audited)
	for _, stream := range view.Plan.Streams {
		if stream.Audited && slices.ContainsFunc(view.Counts, func(count ledger.Count) bool {
			_, stored := q.Stored[count.Constraint]
			return stored && count.Kind == stream.GroupKind()
		}) {
			all = append(all, stream.Resource)
		}
	}
	seen := map[object.Kind]bool{}
	return slices.DeleteFunc(all, func(r object.Resource) bool {
		repeated := seen[r.Kind]
		seen[r.Kind] = true
		return repeated
	})
}

// divide gives each worker the namespaces that it holds of a kind that is split. Other kinds
// go to the workers in turn.
func divide(view pool.View, resources []object.Resource) (map[string][]task, error) {
	workers := slices.Sorted(maps.Keys(view.Members))
	if alive := slices.DeleteFunc(slices.Clone(workers), func(id string) bool { return !view.Alive(id) }); len(alive) > 0 {
		workers = alive
	} else if len(workers) == 0 && len(resources) > 0 {
		return nil, errors.New("no worker has joined the pool")
	}
	tasks := map[string][]task{}
	for turn, resource := range resources {
		shares := map[string][]string{workers[turn%len(workers)]: {""}}
		if stream := view.Plan.Stream(resource.String()); stream != nil && stream.Split && !stream.Unsurveyed && len(workers) > 1 {
			clear(shares)
			for i, namespace := range stream.Namespaces {
				owner := view.Plan.Shards[view.Plan.SliceOf(stream, namespace).Shard].Owner
				if !slices.Contains(workers, owner) {
					owner = workers[i%len(workers)]
				}
				shares[owner] = append(shares[owner], namespace)
			}
		}
		for worker, namespaces := range shares {
			tasks[worker] = append(tasks[worker], task{Resource: resource, Namespaces: namespaces})
		}
	}
	return tasks, nil
}

// ask returns an answer for each worker with a task. That of one which has given none is a gap.
func (a *Asker) ask(ctx context.Context, incarnation string, q question) (map[string]answer, error) {
	if len(q.Tasks) == 0 {
		return nil, nil
	}
	q.Bytes = maxListedBytes / len(q.Tasks)
	encoded, err := json.Marshal(q)
	if err != nil {
		return nil, err
	}
	id := ledger.Token()
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), farewell)
		defer cancel()
		_ = a.Ledger.EndPreview(ctx, id)
	}()
	deadline, _ := ctx.Deadline()
	err = a.Ledger.Ask(ctx, incarnation, id, encoded, time.Until(deadline))

	answers, awaited := map[string]answer{}, slices.Collect(maps.Keys(q.Tasks))
	for err == nil && len(awaited) > 0 && loop.Sleep(ctx, answerPoll) {
		var given map[string]string
		given, err = a.Ledger.Answers(ctx, incarnation, id, awaited)
		for worker, text := range given {
			answers[worker], awaited = decodeAnswer(worker, text), slices.DeleteFunc(awaited, func(other string) bool { return other == worker })
		}
	}
	if err != nil && time.Now().Before(deadline) {
		return nil, err
	}
	for _, worker := range awaited {
		answers[worker] = failed(worker, errors.New("it has not answered within the preview's time limit (--timeout)"))
	}
	return answers, nil
}

func decodeAnswer(worker, text string) (decoded answer) {
	if text == "" {
		return failed(worker, errors.New("it has left the pool without an answer; try again"))
	} else if err := json.Unmarshal([]byte(text), &decoded); err != nil {
		return failed(worker, fmt.Errorf("its answer cannot be read: %w", err))
	}
	return decoded
}

func failed(worker string, err error) answer {
	return answer{Problems: []finding.Problem{finding.Gap(finding.WorkerFailed, finding.Worker(worker), "%v", err)}}
}
