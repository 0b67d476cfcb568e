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

// StatusAnnotation is kube-mgmt's annotation, which says whether a ConfigMap has loaded.
const StatusAnnotation = "openpolicyagent.org/kube-mgmt-status"

const (
	// annotationDebounce avoids annotating errors that the next ConfigMap of the same kubectl apply will fix.
	annotationDebounce = 250 * time.Millisecond
	annotationRetry    = time.Second
	// An annotation is cut to this many errors, details of each, and bytes of each message.
	maxErrors, maxDetails, maxMessage = 20, 5, 1000
)

// Annotator writes each ConfigMap's StatusAnnotation.
type Annotator struct {
	Store *Store
	// PushErrors returns the errors of pushed OPAs; known is false until one has been sent the ConfigMap.
	// When nothing is pushed it is nil, and our own compiler's errors are used.
	PushErrors func(*ConfigMap) (loadErrs []LoadError, known bool)
	// BundleErrors says why OPAs that fetch bundles lack a policy or a data ConfigMap, by the ID of the policy or the Document.
	BundleErrors func() map[string]LoadError
	// Changed is notified when the result of PushErrors or BundleErrors may have changed.
	Changed loop.Notifier
}

// Run annotates until ctx ends. Only the leader runs it.
func (a *Annotator) Run(ctx context.Context, w *writer.Writer) {
	for ; ctx.Err() == nil; loop.Sleep(ctx, annotationDebounce) {
		state := a.Store.Current()
		var retry <-chan time.Time
		if !state.BehindLedger && !a.annotate(ctx, w, state) {
			retry = time.After(annotationRetry)
		}
		select {
		case <-state.Superseded.Done():
		case <-a.Changed:
		case <-retry:
		case <-ctx.Done():
		}
	}
}

// annotate reports whether nothing is left to write.
func (a *Annotator) annotate(ctx context.Context, w *writer.Writer, state *State) bool {
	policyErrs, bundleErrs := policyErrors(state), a.BundleErrors()
	present := map[object.Key]bool{}
	done := true
	for _, c := range state.ConfigMaps {
		present[c.Key] = true
		if loadErrs, known := a.allErrorsOf(c, policyErrs, bundleErrs); known {
			done = w.Ensure(ctx, writer.Desired{
				Target: writer.Target{Type: writer.ConfigMaps, Resource: configMapResource(), Key: c.Key},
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
	policyErrs, bundleErrs := policyErrors(state), a.BundleErrors()
	for _, c := range state.ConfigMaps {
		if loadErrs, _ := a.allErrorsOf(c, policyErrs, bundleErrs); len(loadErrs) > 0 {
			count++
		}
	}
	return count
}

// policyErrors says, by ID, why the default bundle lacks a policy's current version.
func policyErrors(state *State) map[string]*LoadError {
	content := state.Views[DefaultView]
	loadErrs := map[string]*LoadError{}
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

// allErrorsOf adds the errors of bundles to those of loadErrorsOf, for the keys that have none yet.
func (a *Annotator) allErrorsOf(c *ConfigMap, policyErrs map[string]*LoadError, bundleErrs map[string]LoadError) ([]LoadError, bool) {
	loadErrs, known := a.loadErrorsOf(c, policyErrs)
	add := func(id string) {
		loadErr, found := bundleErrs[id]
		if found && !slices.ContainsFunc(loadErrs, func(other LoadError) bool { return other.Key == loadErr.Key }) {
			loadErrs, known = append(loadErrs, loadErr), true
		}
	}
	if c.Role == pool.RoleData {
		add(c.DocumentID())
		return loadErrs, known
	}
	for _, key := range c.Keys() {
		add(c.KeyID(key))
	}
	return loadErrs, known
}

func (a *Annotator) loadErrorsOf(c *ConfigMap, policyErrs map[string]*LoadError) (loadErrs []LoadError, known bool) {
	if a.PushErrors != nil {
		loadErrs, known = a.PushErrors(c)
		return slices.Concat(c.LoadErrors, loadErrs), known
	}
	if c.Role == pool.RoleData {
		return slices.Clone(c.LoadErrors), true
	}
	for _, key := range c.Keys() {
		if loadErr := policyErrs[c.KeyID(key)]; loadErr != nil {
			loadErrs = append(loadErrs, *loadErr)
		}
	}
	return loadErrs, true
}

// encodeStatus has kube-mgmt's format: one error is an object, and several are a list. It changes the elements of loadErrs.
func encodeStatus(loadErrs []LoadError) string {
	truncate := func(message string) string { return message[:min(len(message), maxMessage)] }
	loadErrs = loadErrs[:min(len(loadErrs), maxErrors)]
	for i := range loadErrs {
		loadErr := &loadErrs[i]
		loadErr.Message = truncate(loadErr.Message)
		loadErr.Errors = slices.Clone(loadErr.Errors[:min(len(loadErr.Errors), maxDetails)])
		for j, detail := range loadErr.Errors {
			loadErr.Errors[j].Message = truncate(detail.Message)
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
