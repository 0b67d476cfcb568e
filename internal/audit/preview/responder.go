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
type Lister func(ctx context.Context, resource object.Resource, namespace string, keep *fieldmask.Outline, page func([]object.Raw) error) error

// Responder does one worker's part of previews. It is safe for concurrent use.
type Responder struct {
	Worker      string
	Ledger      *ledger.Ledger
	Incarnation string
	// Compiler lends the templates that it has compiled, and is not changed.
	Compiler *policy.Compiler
	List     Lister
}

// Respond returns the answer to a question, in which a failure is a gap. It returns nil if
// the worker has no part in it.
func (r Responder) Respond(ctx context.Context, encoded []byte) ([]byte, error) {
	w := &work{Responder: r, answer: answer{Namespaces: map[string]Counts{}}}
	err := json.Unmarshal(encoded, &w.question)
	if err == nil && len(w.Tasks[r.Worker]) == 0 {
		return nil, nil
	} else if err == nil {
		err = w.run(ctx)
	}
	if err != nil {
		w.answer = failed(r.Worker, err)
	}
	return json.Marshal(w.answer)
}

// work is a Responder's part of one preview.
type work struct {
	Responder
	question
	before, after audit.Side
	comparison    *audit.Comparison

	mu     sync.Mutex
	answer answer
}

func (w *work) run(ctx context.Context) (err error) {
	var errs [2]error
	w.before, errs[0] = w.compile(ctx, w.Before)
	w.after, errs[1] = w.compile(ctx, w.After)
	if err := cmp.Or(errs[:]...); err != nil {
		return err
	}
	w.comparison, err = audit.NewComparison(ctx, w.before, w.after, func(ctx context.Context, resource object.Resource, page func([]object.Raw) error) error {
		return w.list(ctx, resource, "", page)
	})
	if err != nil {
		return err
	}
	var lists errgroup.Group
	lists.SetLimit(concurrentLists)
	for _, t := range w.Tasks[w.Worker] {
		var firstFailure sync.Once
		for _, namespace := range t.Namespaces {
			lists.Go(func() error {
				if err := w.compare(ctx, t.Resource, namespace); err != nil {
					firstFailure.Do(func() { w.gap(t.Resource, err) })
				}
				return nil
			})
		}
	}
	_ = lists.Wait()
	w.answer.Problems = append(w.answer.Problems, w.comparison.Problems()...)
	return ctx.Err()
}

func (w *work) compile(ctx context.Context, s side) (audit.Side, error) {
	options := w.Options
	options.AllowNetwork = false
	set, err := w.Compiler.Fork().CompileWith(ctx, s.Documents, options, policy.Attempt{Known: s.Trials})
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

func (w *work) list(ctx context.Context, resource object.Resource, namespace string, page func([]object.Raw) error) error {
	return w.List(ctx, resource, namespace, audit.OutlineOf(resource.Kind, w.before, w.after), func(objects []object.Raw) error {
		return page(slices.DeleteFunc(objects, func(raw object.Raw) bool {
			return slices.Contains(w.Own, finding.Object{Group: resource.Group, Kind: resource.Kind.Kind, Namespace: raw.Namespace, Name: raw.Name})
		}))
	})
}

// compare takes one list.
func (w *work) compare(ctx context.Context, resource object.Resource, namespace string) error {
	stored, err := w.storedFindings(ctx, resource, namespace)
	if err != nil {
		return err
	}
	judge := func(page []object.Raw) error {
		for batch := range slices.Chunk(page, batchObjects) {
			before, after, err := w.comparison.Judge(ctx, resource, batch)
			if err != nil {
				return err
			}
			for _, raw := range batch {
				before = append(before, stored[raw.Key]...)
				// Objects that share a name share their stored findings.
				delete(stored, raw.Key)
			}
			added, removed := finding.Difference(before, after)
			w.record(len(batch), added, removed)
		}
		return nil
	}
	objects, isInput := w.comparison.Input(resource.Kind)
	if !isInput {
		return w.list(ctx, resource, namespace, judge)
	}
	var own []object.Raw
	for _, raw := range objects {
		if namespace == "" || raw.Namespace == namespace {
			own = append(own, raw)
		}
	}
	return judge(own)
}

func (w *work) storedFindings(ctx context.Context, resource object.Resource, namespace string) (map[object.Key][]finding.Finding, error) {
	byObject := map[object.Key][]finding.Finding{}
	for key, name := range w.Stored {
		selection := ledger.Selection{Incarnation: w.Incarnation, Kind: resource.GroupKind(), Constraint: key, Namespace: namespace, Expect: ledger.Everything}
		err := w.Ledger.Findings(ctx, selection, func(stored ledger.Stored) bool {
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

func (w *work) gap(resource object.Resource, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.answer.Problems = append(w.answer.Problems, finding.Gap(finding.ReadFailed, resource.Subject(), "%v", err))
}

func (w *work) record(objects int, added, removed []finding.Finding) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.answer.Objects += objects
	for _, found := range added {
		counts := Counts{Added: 1}
		if found.Denies() {
			counts.AddedDeny = 1
		}
		if found.Error {
			counts.AddedErrors = 1
		}
		w.count(found, counts, &w.answer.Added)
	}
	for _, found := range removed {
		w.count(found, Counts{Removed: 1}, &w.answer.Removed)
	}
}

// count also lists the finding, while there is room.
func (w *work) count(found finding.Finding, counts Counts, list *[]finding.Finding) {
	w.answer.Namespaces[found.Object.Namespace] = w.answer.Namespaces[found.Object.Namespace].plus(counts)
	if size := findingBytes + len(found.Message) + len(found.Details); len(*list) < w.Limit && size <= w.Bytes {
		*list, w.Bytes = append(*list, found), w.Bytes-size
	}
}
