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
	// annotationSpacing lets a burst of ConfigMaps that call each other settle first.
	annotationSpacing = 250 * time.Millisecond
	annotationRetry   = time.Second
	// An annotation is cut to this many faults, causes of each, and bytes of each message.
	maxFaults, maxCauses, maxMessage = 20, 5, 1000
)

// Annotator writes each ConfigMap's StatusAnnotation. It is the leader's duty.
type Annotator struct {
	Store *Store
	// Verdict is what pushed OPAs say of a ConfigMap, once they have. It is nil when there
	// are none, and our own reading is then all there is.
	Verdict func(*ConfigMap) (faults []Fault, known bool)
	// Changed rings when a Verdict may have.
	Changed loop.Bell
}

// Run annotates until ctx ends.
func (a *Annotator) Run(ctx context.Context, w *writer.Writer) {
	for next := true; next; next = loop.Sleep(ctx, annotationSpacing) {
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
	policies := policyFaults(state)
	present, done := map[object.Key]bool{}, true
	for _, c := range state.ConfigMaps {
		present[c.Key] = true
		if faults, known := a.faultsOf(c, policies); known {
			done = w.Ensure(ctx, writer.Goal{
				Target: writer.Target{Type: writer.ConfigMaps, Resource: configMaps(), Key: c.Key},
				Values: map[writer.Field]writer.Value{writer.Annotation(StatusAnnotation): writer.ValueOf(encodeStatus(faults))},
				// Sidecars whose OPAs disagree would otherwise overwrite each other for ever.
				Opinion: c.Digest + object.Digest(c.Role),
			}, c.seen) && done
		}
	}
	w.Forget(writer.ConfigMaps, func(target writer.Target) bool { return !present[target.Key] })
	return done
}

// Errors counts the ConfigMaps whose status is an error. Any replica may call it.
func (a *Annotator) Errors() (count int) {
	state := a.Store.Current()
	policies := policyFaults(state)
	for _, c := range state.ConfigMaps {
		if faults, _ := a.faultsOf(c, policies); len(faults) > 0 {
			count++
		}
	}
	return count
}

// policyFaults says, by ID, why the default bundle lacks a policy's current version.
func policyFaults(state *State) map[string]*Fault {
	content, faults := state.Views[DefaultView], map[string]*Fault{}
	for id, reason := range content.Withheld {
		faults[id] = Fault{Code: InvalidParameter, Message: reason}.Located(id)
	}
	for _, policy := range content.Policies.All {
		if policy.Fault != nil {
			faults[policy.ID] = policy.Fault
		}
	}
	return faults
}

func (a *Annotator) faultsOf(c *ConfigMap, policies map[string]*Fault) (faults []Fault, known bool) {
	faults, known = slices.Clone(c.Faults), true
	if a.Verdict != nil {
		var refusals []Fault
		refusals, known = a.Verdict(c)
		faults = append(faults, refusals...)
	} else if c.Role == pool.RolePolicies {
		for _, key := range c.Keys() {
			if fault := policies[c.PolicyID(key)]; fault != nil {
				faults = append(faults, *fault)
			}
		}
	}
	return faults, known
}

// encodeStatus has kube-mgmt's shape: one error is an object, and several are a list.
func encodeStatus(faults []Fault) string {
	faults = faults[:min(len(faults), maxFaults)]
	for i := range faults {
		fault := &faults[i]
		fault.Message, fault.Errors = fault.Message[:min(len(fault.Message), maxMessage)], slices.Clone(fault.Errors[:min(len(fault.Errors), maxCauses)])
		for j, cause := range fault.Errors {
			fault.Errors[j].Message = cause.Message[:min(len(cause.Message), maxMessage)]
		}
	}
	var encoded []byte
	switch len(faults) {
	case 0:
		return `{"status":"ok"}`
	case 1:
		encoded, _ = json.Marshal(faults[0])
	default:
		encoded, _ = json.Marshal(faults)
	}
	return `{"status":"error","error":` + string(encoded) + "}"
}
