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
	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/fieldmask"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/policy/engine"
	"github.com/shardkeeper/shardkeeper/internal/policy/lint"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
	"github.com/shardkeeper/shardkeeper/shard"
)

const (
	// pollInterval is the time between reads of the workers' results.
	pollInterval = 40 * time.Millisecond
	// cleanupTimeout bounds the request to end a preview.
	cleanupTimeout = 2 * time.Second
)

// Dispatcher runs previews, on any coordinator. It is safe for concurrent use.
type Dispatcher struct {
	ScopeOptions
	Ledger *ledger.Ledger
	// Compiler is only forked, to reuse its compiled templates.
	Compiler *policy.Compiler
	Discover func(context.Context) (object.Catalog, error)
	// Schemas may be nil.
	Schemas func(context.Context) lint.SchemaSource
	// Own holds the pool's own objects, which are never audited.
	Own []finding.Object

	// running limits previews in this process. The ledger has a limit too, but the policies are compiled before it is asked.
	running atomic.Int32
}

// Preview runs a Request that has passed Validate. It fails with ledger.ErrTooManyPreviews, or if the pool cannot start on it.
// A worker's failure is a gap in the Result.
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
	}
	if view.Plan == nil || !view.Plan.EverSealed {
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

	policies.Options.AllowNetwork = false
	policies.Options = policies.Options.In(engine.EnvironmentOf(catalog), slices.Concat(policies.Documents, request.Documents))
	c, err := d.compileChange(ctx, policies, request.Proposal, catalog)
	if errors.Is(err, context.DeadlineExceeded) {
		return Result{}, errors.New("the policies have not compiled within the preview's time limit (--timeout)")
	} else if err != nil {
		return Result{}, err
	}
	problems := c.problems()
	if !view.HasLeader() {
		problems = append(problems, finding.Gap(finding.NoLeader, finding.Component("coordinator"),
			"there is no leader, so the pool's policies may be out of date"))
	}
	j := job{
		Options: policies.Options, Before: c.sideOf(c.before), After: c.sideOf(c.after), Stored: c.stored(),
		Partitioned: c.usablePartitions(view), Own: d.Own, Limit: request.Limit, Guidance: map[string]finding.Guidance{},
	}
	for key, name := range j.Stored {
		j.Guidance[key] = c.before.Set.Triage.Guidance[name]
	}
	if j.Tasks, err = j.divide(view); err != nil {
		return Result{}, err
	}
	results, err := d.dispatch(ctx, view.Incarnation, j)
	return newResult(c.affected, problems, results, request.Limit), err
}

func (d *Dispatcher) compileChange(ctx context.Context, current pool.Policies, proposal Proposal, catalog object.Catalog) (change, error) {
	compiler := d.Compiler.Fork()
	var schemas lint.SchemaSource
	if d.Schemas != nil {
		schemas = d.Schemas(ctx)
	}
	var versions [2]version
	e := proposal.appliedTo(current.Documents)
	for i, documents := range [][]manifest.Document{current.Documents, e.documents} {
		set, err := compiler.CompileWith(ctx, documents, current.Options, policy.TrialOptions{Known: current.Trials})
		if err != nil {
			return change{}, err
		}
		set.Lint(schemas)
		versions[i] = d.newVersion(documents, set, catalog)
	}
	return newChange(e, versions[0], versions[1], catalog, d.ScopeOptions), nil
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

// usablePartitions returns the partitioned streams that are current, and have every field that is read before or after the change.
func (c change) usablePartitions(view pool.View) map[string]partitions {
	usable, assessment := map[string]partitions{}, pool.Assess(view)
	for _, stream := range view.Plan.Streams {
		has := func(read *fieldmask.Mask) bool {
			return stream.Mask == nil || (read != nil && stream.Mask.Covers(read))
		}
		if stream.Partitions == pool.FeedSynced && !assessment.SliceIsStale(stream.ID()) &&
			has(c.before.Scope.Mask(stream.Kind)) && has(c.after.Scope.Mask(stream.Kind)) {
			usable[stream.ID()] = partitions{Epoch: stream.Epoch, Count: len(view.Plan.Shards)}
		}
	}
	return usable
}

// divide gives each kind, or each of its usable partitions, to the worker that audits it and so has its cached results.
// Anything else goes to the workers in rotation.
func (j job) divide(view pool.View) (map[string][]task, error) {
	resources := j.resources(view)
	workers := slices.Sorted(maps.Keys(view.Members))
	if alive := slices.DeleteFunc(slices.Clone(workers), func(id string) bool { return !view.Alive(id) }); len(alive) > 0 {
		workers = alive
	} else if len(workers) == 0 && len(resources) > 0 {
		return nil, errors.New("no worker has joined the pool")
	}
	tasks := map[string][]task{}
	ownerOf := func(id shard.ID, turn int) string {
		if owner := view.Plan.Shards[id].Owner; slices.Contains(workers, owner) {
			return owner
		}
		return workers[turn%len(workers)]
	}
	for turn, resource := range resources {
		shares := map[string][]shard.ID{}
		for id := range shard.ID(j.Partitioned[resource.String()].Count) {
			owner := ownerOf(id, int(id))
			shares[owner] = append(shares[owner], id)
		}
		switch stream := view.Plan.Stream(resource.String()); {
		case len(shares) > 0:
		case stream != nil:
			shares[ownerOf(view.Plan.Reader(stream).Shard, turn)] = nil
		default:
			shares[workers[turn%len(workers)]] = nil
		}
		for worker, ids := range shares {
			tasks[worker] = append(tasks[worker], task{Resource: resource, Partitions: ids})
		}
	}
	return tasks, nil
}

// dispatch stores the job, and waits for a result from each worker that has a task. A missing result is a gap.
func (d *Dispatcher) dispatch(ctx context.Context, incarnation string, j job) (map[string]workerResult, error) {
	if len(j.Tasks) == 0 {
		return nil, nil
	}
	j.Bytes = maxListedBytes / len(j.Tasks)
	encoded, err := json.Marshal(j)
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

	results, awaited := map[string]workerResult{}, slices.Collect(maps.Keys(j.Tasks))
	for err == nil && len(awaited) > 0 && loop.Sleep(ctx, pollInterval) {
		var given map[string]string
		given, err = d.Ledger.PreviewResults(ctx, incarnation, id, awaited)
		for worker, text := range given {
			results[worker] = decodeWorkerResult(worker, text)
			awaited = slices.DeleteFunc(awaited, func(other string) bool { return other == worker })
		}
	}
	if err != nil && time.Now().Before(deadline) {
		return nil, err
	}
	for _, worker := range awaited {
		results[worker] = failed(worker, errors.New("it has not answered within the preview's time limit (--timeout)"))
	}
	return results, nil
}

func decodeWorkerResult(worker, text string) (decoded workerResult) {
	if text == "" {
		return failed(worker, errors.New("it has left the pool without an answer; try again"))
	}
	if err := json.Unmarshal([]byte(text), &decoded); err != nil {
		return failed(worker, fmt.Errorf("its answer cannot be read: %w", err))
	}
	return decoded
}

func failed(worker string, err error) workerResult {
	return workerResult{Problems: []finding.Problem{finding.Gap(finding.WorkerFailed, finding.Worker(worker), "%v", err)}}
}
