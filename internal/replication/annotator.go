package replication

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/kube/writer"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

const (
	// annotationDebounce lets a burst of ConfigMaps that call each other settle first.
	annotationDebounce = 250 * time.Millisecond
	annotationRetry    = time.Second
	// An annotation is cut to this many faults, causes of each, and bytes of each message.
	maxErrors, maxDetails, maxMessage = 20, 5, 1000
)

// Annotator writes each ConfigMap's StatusAnnotation. It is the leader's duty.
type Annotator struct {
	Store *Store
	// PushErrors is what pushed OPAs say of a ConfigMap, once they have. It is nil when there
	// are none, and our own reading is then all there is.
	PushErrors func(*ConfigMap) (loadErrs []LoadError, known bool)
	// Changed rings when a Verdict may have.
	Changed loop.Notifier
}

// Run annotates until ctx ends.
func (a *Annotator) Run(ctx context.Context, w *writer.Writer) {
	for next := true; next; next = loop.Sleep(ctx, annotationDebounce) {
		state := a.Store.Current()
		var retry <-chan time.Time
		if !state.Stale && !a.annotate(ctx, w, state) {
			retry = time.After(annotationRetry)
		}
		select {
		case <-state.superseded.done:
		case <-a.Changed:
		case <-retry:
		case <-ctx.Done():
		}
	}
}

// annotate reports whether nothing is left to write.
func (a *Annotator) annotate(ctx context.Context, w *writer.Writer, state *State) bool {
	policies := policyErrors(state)
	present, done := map[object.Key]bool{}, true
	for _, c := range state.ConfigMaps {
		present[c.Key] = true
		if loadErrs, known := a.loadErrorsOf(c, policies); known {
			done = w.Ensure(ctx, writer.Desired{
				Target: writer.Target{Type: writer.ConfigMaps, Resource: configMaps(), Key: c.Key},
				Values: map[writer.Field]writer.Value{writer.Annotation(StatusAnnotation): writer.ValueOf(encodeStatus(loadErrs))},
				// Sidecars whose OPAs disagree would otherwise overwrite each other for ever.
				InputsHash: c.Digest + object.Digest(c.Role),
			}, c.observed) && done
		}
	}
	w.Forget(writer.ConfigMaps, func(target writer.Target) bool { return !present[target.Key] })
	return done
}

// ErrorCount counts the ConfigMaps whose status is an error. Any replica may call it.
func (a *Annotator) ErrorCount() (count int) {
	state := a.Store.Current()
	policies := policyErrors(state)
	for _, c := range state.ConfigMaps {
		if loadErrs, _ := a.loadErrorsOf(c, policies); len(loadErrs) > 0 {
			count++
		}
	}
	return count
}

// policyErrors says, by ID, why the default bundle lacks a policy's current version.
func policyErrors(state *State) map[string]*LoadError {
	content, loadErrs := state.Views[DefaultView], map[string]*LoadError{}
	for id, reason := range content.Excluded {
		loadErrs[id] = LoadError{Code: InvalidParameter, Message: reason}.ForPolicy(id)
	}
	for _, policy := range content.Policies.All {
		if policy.LoadError != nil {
			loadErrs[policy.ID] = policy.LoadError
		}
	}
	return loadErrs
}

func (a *Annotator) loadErrorsOf(c *ConfigMap, policies map[string]*LoadError) (loadErrs []LoadError, known bool) {
	loadErrs, known = slices.Clone(c.LoadErrors), true
	if a.PushErrors != nil {
		var refusals []LoadError
		refusals, known = a.PushErrors(c)
		loadErrs = append(loadErrs, refusals...)
	} else if c.Role == pool.RolePolicies {
		for _, key := range c.Keys() {
			if loadErr := policies[c.PolicyID(key)]; loadErr != nil {
				loadErrs = append(loadErrs, *loadErr)
			}
		}
	}
	return loadErrs, known
}

// encodeStatus has kube-mgmt's shape: one error is an object, and several are a list.
func encodeStatus(loadErrs []LoadError) string {
	loadErrs = loadErrs[:min(len(loadErrs), maxErrors)]
	for i := range loadErrs {
		loadErr := &loadErrs[i]
		loadErr.Message, loadErr.Errors = loadErr.Message[:min(len(loadErr.Message), maxMessage)], slices.Clone(loadErr.Errors[:min(len(loadErr.Errors), maxDetails)])
		for j, cause := range loadErr.Errors {
			loadErr.Errors[j].Message = cause.Message[:min(len(cause.Message), maxMessage)]
		}
	}
	var encoded []byte
	switch len(loadErrs) {
	case 0:
		return `{"status":"ok"}`
	case 1:
		encoded, _ = json.Marshal(loadErrs[0])
	default:
		encoded, _ = json.Marshal(loadErrs)
	}
	return `{"status":"error","error":` + string(encoded) + "}"
}
