package preview

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/shardkeeper/shardkeeper/internal/audit"
	"github.com/shardkeeper/shardkeeper/internal/audit/tracker"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/fieldmask"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/shard"
)

const (
	// concurrentLists is how many lists a worker has under way for one preview.
	concurrentLists = 4
	// batchObjects bounds the findings that a worker holds at once, which can be megabytes for each object.
	batchObjects = 32
	// findingBytes is about what a finding takes in an encoded result, besides its message and details.
	findingBytes = 300
)

// Lister calls page with a resource's objects. It prunes them to mask, unless that is nil.
type Lister func(ctx context.Context, resource object.Resource, mask *fieldmask.Mask, page func([]object.Raw) error) error

// Runner does one worker's part of previews. It is safe for concurrent use.
type Runner struct {
	Worker      string
	Ledger      *ledger.Ledger
	Incarnation string
	// Compiler is only forked, to reuse its compiled templates.
	Compiler *policy.Compiler
	List     Lister
}

// Run takes an encoded job, and returns this worker's encoded result, in which any failure is a gap.
// It returns nil if the job has no task for the worker.
func (r Runner) Run(ctx context.Context, encoded []byte) ([]byte, error) {
	run := &jobRun{runner: r, result: workerResult{Namespaces: map[string]Counts{}, Severities: map[string]Counts{}}}
	err := json.Unmarshal(encoded, &run.job)
	if err == nil {
		if len(run.job.Tasks[r.Worker]) == 0 {
			return nil, nil
		}
		err = run.run(ctx)
	}
	if err != nil {
		run.result = failed(r.Worker, err)
	}
	return json.Marshal(run.result)
}

// jobRun is one worker's work on one job.
type jobRun struct {
	runner        Runner
	job           job
	before, after audit.Side
	comparison    *audit.Comparison

	mu     sync.Mutex
	result workerResult
	// listedBytes is the size of the findings in result.
	listedBytes int
}

func (r *jobRun) run(ctx context.Context) (err error) {
	if r.before, err = r.compile(ctx, r.job.Before); err != nil {
		return err
	}
	if r.after, err = r.compile(ctx, r.job.After); err != nil {
		return err
	}
	listAll := func(ctx context.Context, resource object.Resource, page func([]object.Raw) error) error {
		return r.list(ctx, task{Resource: resource}, page)
	}
	if r.comparison, err = audit.NewComparison(ctx, r.before, r.after, listAll); err != nil {
		return err
	}
	var lists errgroup.Group
	lists.SetLimit(concurrentLists)
	for _, t := range r.job.Tasks[r.runner.Worker] {
		lists.Go(func() error {
			if err := r.compare(ctx, t); err != nil {
				r.gap(t.Resource, err)
			}
			return nil
		})
	}
	_ = lists.Wait()
	r.result.Problems = append(r.result.Problems, r.comparison.Problems()...)
	return ctx.Err()
}

func (r *jobRun) compile(ctx context.Context, s side) (audit.Side, error) {
	options := r.job.Options
	options.AllowNetwork = false
	set, err := r.runner.Compiler.Fork().CompileWith(ctx, s.Documents, options, policy.TrialOptions{Known: s.Trials})
	if err != nil {
		return audit.Side{}, err
	}
	if i := slices.IndexFunc(set.Constraints, func(c *policy.Constraint) bool { return c.Err != nil }); i >= 0 {
		return audit.Side{}, fmt.Errorf("the coordinator can compile %s and this worker cannot; do they run the same release?",
			set.Constraints[i])
	}
	if len(set.Constraints) != len(s.Inputs) {
		return audit.Side{}, errors.New("it reads the policies differently from the coordinator; do they run the same release?")
	}
	return audit.NewSide(set, audit.Scope{Audited: s.Audited, Inventory: s.Inventory, Lookups: s.Lookups, Inputs: s.Inputs}), nil
}

// list reads a task's objects from the ledger if it can, and otherwise from the API server.
func (r *jobRun) list(ctx context.Context, t task, page func([]object.Raw) error) error {
	resource := t.Resource
	stored, partitioned := r.job.Partitioned[resource.String()]
	if !partitioned {
		return r.runner.List(ctx, resource, audit.MaskOf(resource.Kind, r.before, r.after), func(objects []object.Raw) error {
			return page(slices.DeleteFunc(objects, func(raw object.Raw) bool {
				o := finding.Object{Group: resource.Group, Kind: resource.Kind.Kind, Namespace: raw.Namespace, Name: raw.Name}
				return slices.Contains(r.job.Own, o)
			}))
		})
	}
	for id := range shard.ID(stored.Count) {
		if t.Partitions != nil && !slices.Contains(t.Partitions, id) {
			continue
		}
		if err := readPartition(ctx, r.runner.Ledger.Partition(r.runner.Incarnation, resource.Kind, stored.Epoch, id), page); err != nil {
			return err
		}
	}
	return nil
}

func readPartition(ctx context.Context, partition ledger.Partition, page func([]object.Raw) error) error {
	keys, _, err := partition.Keys(ctx)
	for err == nil && len(keys) > 0 {
		var objects []object.Raw
		if objects, err = partition.Objects(ctx, keys, nil); err == nil {
			keys, err = keys[len(objects):], page(tracker.SplitDuplicates(objects))
		}
	}
	if errors.Is(err, ledger.ErrFenced) {
		return errors.New("the pool has begun to list it again; try again")
	}
	return err
}

// compare records the difference for a task's objects.
func (r *jobRun) compare(ctx context.Context, t task) error {
	resource := t.Resource
	stored, err := r.storedFindings(ctx, resource)
	if err != nil {
		return err
	}
	evaluate := func(page []object.Raw) error {
		for batch := range slices.Chunk(page, batchObjects) {
			before, after, err := r.comparison.Evaluate(ctx, resource, batch)
			if err != nil {
				return err
			}
			for _, raw := range batch {
				before = append(before, stored[raw.Key]...)
				// Objects that share a name share their stored findings.
				delete(stored, raw.Key)
			}
			r.record(len(batch), finding.Changes(before, after))
		}
		return nil
	}
	objects, isInput := r.comparison.Input(resource.Kind)
	if !isInput {
		return r.list(ctx, t, evaluate)
	}
	// Each worker has all objects of an input, and any rule will do that gives each to just one of them.
	count := r.job.Partitioned[resource.String()].Count
	return evaluate(slices.DeleteFunc(slices.Clone(objects), func(raw object.Raw) bool {
		return t.Partitions != nil && !slices.Contains(t.Partitions, shard.Place(resource.Kind.Kind, raw.Namespace, raw.Name, count).Home)
	}))
}

func (r *jobRun) storedFindings(ctx context.Context, resource object.Resource) (map[object.Key][]finding.Finding, error) {
	byObject := map[object.Key][]finding.Finding{}
	for key, name := range r.job.Stored {
		query := ledger.FindingsQuery{
			Incarnation: r.runner.Incarnation, Kind: resource.GroupKind(), Constraint: key, PageSize: ledger.MaxPageSize,
		}
		err := r.runner.Ledger.Findings(ctx, query, func(stored ledger.StoredRecord) bool {
			r.comparison.Triage(name, stored.Findings)
			for _, found := range stored.Findings {
				subject := object.Key{Namespace: found.Object.Namespace, Name: found.Object.Name}
				found.Guidance = r.job.Guidance[key]
				byObject[subject] = append(byObject[subject], found)
			}
			return true
		})
		if err != nil {
			return nil, err
		}
	}
	return byObject, nil
}

func (r *jobRun) gap(resource object.Resource, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.result.Problems = append(r.result.Problems, audit.ListGap(resource, err))
}

// record counts the findings that change, and lists them as far as the job's limits allow.
func (r *jobRun) record(objects int, changes []finding.Finding) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.result.Objects += objects
	for _, found := range changes {
		list, counts := r.result.placeOf(found)
		namespace, severity := found.Object.Namespace, cmp.Or(string(found.Severity), finding.None)
		r.result.Namespaces[namespace] = r.result.Namespaces[namespace].plus(counts)
		r.result.Severities[severity] = r.result.Severities[severity].plus(counts)
		size := findingBytes + len(found.Message) + len(found.Details) + len(found.Remediation)
		if found.Exempt() {
			size += len(found.Exemption.Reason)
		}
		if len(*list) < r.job.Limit && r.listedBytes+size <= r.job.Bytes {
			*list = append(*list, found)
			r.listedBytes += size
		}
	}
}
