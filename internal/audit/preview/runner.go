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
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/fieldmask"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

const (
	// concurrentLists is how many lists a worker has under way for one preview.
	concurrentLists = 4
	// batchObjects bounds the findings that a worker holds at once, which can be megabytes for each object.
	batchObjects = 32
	// findingBytes is about what a finding takes in an answer, besides its message and details.
	findingBytes = 300
)

// Lister calls page with the objects of a resource in a namespace, or in all, cut to an outline unless that is nil.
type Lister func(ctx context.Context, resource object.Resource, namespace string, keep *fieldmask.Mask, page func([]object.Raw) error) error

// Runner does one worker's part of previews. It is safe for concurrent use.
type Runner struct {
	Worker      string
	Ledger      *ledger.Ledger
	Incarnation string
	// Compiler lends the templates that it has compiled, and is not changed.
	Compiler *policy.Compiler
	List     Lister
}

// Run returns the answer to a question, in which a failure is a gap. It returns nil if
// the worker has no part in it.
func (r Runner) Run(ctx context.Context, encoded []byte) ([]byte, error) {
	w := &jobRun{Runner: r, result: workerResult{Namespaces: map[string]Counts{}}}
	err := json.Unmarshal(encoded, &w.job)
	if err == nil && len(w.Tasks[r.Worker]) == 0 {
		return nil, nil
	} else if err == nil {
		err = w.run(ctx)
	}
	if err != nil {
		w.result = failed(r.Worker, err)
	}
	return json.Marshal(w.result)
}

// jobRun is a Responder's part of one preview.
type jobRun struct {
	Runner
	job
	before, after audit.Side
	comparison    *audit.Comparison

	mu     sync.Mutex
	result workerResult
}

func (r *jobRun) run(ctx context.Context) (err error) {
	var errs [2]error
	r.before, errs[0] = r.compile(ctx, r.Before)
	r.after, errs[1] = r.compile(ctx, r.After)
	if err := cmp.Or(errs[:]...); err != nil {
		return err
	}
	r.comparison, err = audit.NewComparison(ctx, r.before, r.after, func(ctx context.Context, resource object.Resource, page func([]object.Raw) error) error {
		return r.list(ctx, resource, "", page)
	})
	if err != nil {
		return err
	}
	var lists errgroup.Group
	lists.SetLimit(concurrentLists)
	for _, t := range r.Tasks[r.Worker] {
		var firstFailure sync.Once
		for _, namespace := range t.Namespaces {
			lists.Go(func() error {
				if err := r.compare(ctx, t.Resource, namespace); err != nil {
					firstFailure.Do(func() { r.gap(t.Resource, err) })
				}
				return nil
			})
		}
	}
	_ = lists.Wait()
	r.result.Problems = append(r.result.Problems, r.comparison.Problems()...)
	return ctx.Err()
}

func (r *jobRun) compile(ctx context.Context, s side) (audit.Side, error) {
	options := r.Options
	options.AllowNetwork = false
	set, err := r.Compiler.Fork().CompileWith(ctx, s.Documents, options, policy.TrialOptions{Known: s.Trials})
	if err != nil {
		return audit.Side{}, err
	}
	if i := slices.IndexFunc(set.Constraints, func(c *policy.Constraint) bool { return c.Err != nil }); i >= 0 {
		return audit.Side{}, fmt.Errorf("the coordinator can compile %s and this worker cannot; do they run the same release?", set.Constraints[i])
	} else if len(set.Constraints) != len(s.Inputs) {
		return audit.Side{}, errors.New("it reads the policies differently from the coordinator; do they run the same release?")
	}
	return audit.NewSide(set, audit.Scope{Audited: s.Audited, Inventory: s.Inventory, Inputs: s.Inputs}), nil
}

func (r *jobRun) list(ctx context.Context, resource object.Resource, namespace string, page func([]object.Raw) error) error {
	return r.List(ctx, resource, namespace, audit.MaskOf(resource.Kind, r.before, r.after), func(objects []object.Raw) error {
		return page(slices.DeleteFunc(objects, func(raw object.Raw) bool {
			return slices.Contains(r.Own, finding.Object{Group: resource.Group, Kind: resource.Kind.Kind, Namespace: raw.Namespace, Name: raw.Name})
		}))
	})
}

// compare takes one list.
func (r *jobRun) compare(ctx context.Context, resource object.Resource, namespace string) error {
	stored, err := r.storedFindings(ctx, resource, namespace)
	if err != nil {
		return err
	}
	judge := func(page []object.Raw) error {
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
			added, removed := finding.Difference(before, after)
			r.record(len(batch), added, removed)
		}
		return nil
	}
	objects, isInput := r.comparison.Input(resource.Kind)
	if !isInput {
		return r.list(ctx, resource, namespace, judge)
	}
	var own []object.Raw
	for _, raw := range objects {
		if namespace == "" || raw.Namespace == namespace {
			own = append(own, raw)
		}
	}
	return judge(own)
}

func (r *jobRun) storedFindings(ctx context.Context, resource object.Resource, namespace string) (map[object.Key][]finding.Finding, error) {
	byObject := map[object.Key][]finding.Finding{}
	for key, name := range r.Stored {
		selection := ledger.FindingsQuery{Incarnation: r.Incarnation, Kind: resource.GroupKind(), Constraint: key, Namespace: namespace, PageSize: ledger.MaxPageSize}
		err := r.Ledger.Findings(ctx, selection, func(stored ledger.StoredRecord) bool {
			for _, found := range stored.Findings {
				subject := object.Key{Namespace: found.Object.Namespace, Name: found.Object.Name}
				found.Constraint = name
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
	r.result.Problems = append(r.result.Problems, finding.Gap(finding.ReadFailed, resource.Subject(), "%v", err))
}

func (r *jobRun) record(objects int, added, removed []finding.Finding) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.result.Objects += objects
	for _, found := range added {
		counts := Counts{Added: 1}
		if found.Denies() {
			counts.AddedDeny = 1
		}
		if found.Error {
			counts.AddedErrors = 1
		}
		r.count(found, counts, &r.result.Added)
	}
	for _, found := range removed {
		r.count(found, Counts{Removed: 1}, &r.result.Removed)
	}
}

// count also lists the finding, while there is room.
func (r *jobRun) count(found finding.Finding, counts Counts, list *[]finding.Finding) {
	r.result.Namespaces[found.Object.Namespace] = r.result.Namespaces[found.Object.Namespace].plus(counts)
	if size := findingBytes + len(found.Message) + len(found.Details); len(*list) < r.Limit && size <= r.Bytes {
		*list, r.Bytes = append(*list, found), r.Bytes-size
	}
}
