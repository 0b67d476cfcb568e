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
	// pollInterval is the time between looks for answers.
	pollInterval = 40 * time.Millisecond
	// cleanupTimeout bounds the request to end a preview.
	cleanupTimeout = 2 * time.Second
)

// Dispatcher runs previews, on any coordinator. It is safe for concurrent use.
type Dispatcher struct {
	ScopeOptions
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
func (d *Dispatcher) Preview(ctx context.Context, request Request) (Result, error) {
	defer d.running.Add(-1)
	if d.running.Add(1) > ledger.MaxPreviews {
		return Result{}, ledger.ErrTooManyPreviews
	}
	ctx, cancel := context.WithTimeout(ctx, request.Timeout)
	defer cancel()
	view, err := pool.NewObserver(d.Ledger, ledger.ReadOptions{Policies: true, Pool: true}).Read(ctx)
	if err != nil {
		return Result{}, err
	} else if view.Plan == nil || !view.Plan.EverSealed {
		return Result{}, errors.New("the first audit has not finished")
	}
	policies, err := view.DecodePolicies()
	if err != nil {
		return Result{}, err
	}
	catalog, err := d.Discover(ctx)
	if err != nil {
		return Result{}, err
	}

	options, compiler := policies.Options, d.Compiler.Fork()
	options.AllowNetwork = false
	proposed, attempt := request.appliedTo(policies.Documents), policy.TrialOptions{Known: policies.Trials}
	before, err := compiler.CompileWith(ctx, policies.Documents, options, attempt)
	if err != nil {
		return Result{}, compileError(err)
	}
	after, err := compiler.CompileWith(ctx, proposed, options, attempt)
	if err != nil {
		return Result{}, compileError(err)
	}
	current, next := d.newVersion(policies.Documents, before, catalog), d.newVersion(proposed, after, catalog)
	c := newChange(request.Proposal, current, next, catalog, d.ScopeOptions)
	q := job{Options: options, Before: c.sideOf(c.before), After: c.sideOf(c.after), Stored: c.stored(), Own: d.Own, Limit: request.Limit}
	problems := c.problems()
	if !view.HasLeader() {
		problems = append(problems, finding.Gap(finding.NoLeader, finding.Component("coordinator"), "there is no leader, so the pool's policies and namespaces may be out of date"))
	}
	if q.Tasks, err = divide(view, q.resources(view)); err != nil {
		return Result{}, err
	}
	answers, err := d.dispatch(ctx, view.Incarnation, q)
	return newResult(c.affected, problems, answers, request.Limit), err
}

func compileError(err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		return errors.New("the policies have not compiled within the preview's time limit (--timeout)")
	}
	return err
}

// resources returns the kinds on which either side has findings, or may have.
func (j job) resources(view pool.View) []object.Resource {
	all := slices.Concat(j.Before.Audited, j.After.Audited)
	for _, stream := range view.Plan.Streams {
		if stream.Audited && slices.ContainsFunc(view.Counts, func(count ledger.Count) bool {
			_, stored := j.Stored[count.Constraint]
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
		if stream := view.Plan.Stream(resource.String()); stream != nil && stream.Split && !stream.CensusPending && len(workers) > 1 {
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

// dispatch returns an answer for each worker with a task. That of one which has given none is a gap.
func (d *Dispatcher) dispatch(ctx context.Context, incarnation string, q job) (map[string]workerResult, error) {
	if len(q.Tasks) == 0 {
		return nil, nil
	}
	q.Bytes = maxListedBytes / len(q.Tasks)
	encoded, err := json.Marshal(q)
	if err != nil {
		return nil, err
	}
	id := ledger.NewToken()
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
		defer cancel()
		_ = d.Ledger.EndPreview(ctx, id)
	}()
	deadline, _ := ctx.Deadline()
	err = d.Ledger.StartPreview(ctx, incarnation, id, encoded, time.Until(deadline))

	answers, awaited := map[string]workerResult{}, slices.Collect(maps.Keys(q.Tasks))
	for err == nil && len(awaited) > 0 && loop.Sleep(ctx, pollInterval) {
		var given map[string]string
		given, err = d.Ledger.PreviewResults(ctx, incarnation, id, awaited)
		for worker, text := range given {
			answers[worker], awaited = decodeWorkerResult(worker, text), slices.DeleteFunc(awaited, func(other string) bool { return other == worker })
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

func decodeWorkerResult(worker, text string) (decoded workerResult) {
	if text == "" {
		return failed(worker, errors.New("it has left the pool without an answer; try again"))
	} else if err := json.Unmarshal([]byte(text), &decoded); err != nil {
		return failed(worker, fmt.Errorf("its answer cannot be read: %w", err))
	}
	return decoded
}

func failed(worker string, err error) workerResult {
	return workerResult{Problems: []finding.Problem{finding.Gap(finding.WorkerFailed, finding.Worker(worker), "%v", err)}}
}
