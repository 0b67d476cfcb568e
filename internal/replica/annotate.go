package replica

import (
	"context"
	"encoding/json"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/object"
	"github.com/shardkeeper/shardkeeper/internal/pace"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

const (
	// annotationSpacing lets a burst of ConfigMaps that call each other settle first.
	annotationSpacing = 250 * time.Millisecond
	annotationRetry   = 30 * time.Second
	// An annotation is cut to this many faults, causes of each, and bytes of each message.
	maxFaults, maxCauses, maxMessage = 20, 5, 1000
)

// Annotator writes each ConfigMap's StatusAnnotation. It is the leader's duty.
type Annotator struct {
	Store *Store
	// Verdict is what pushed OPAs say of a ConfigMap, once they have. It is nil when there
	// are none, and our own reading is then all there is.
	Verdict func(*ConfigMap) (faults []Fault, known bool)
	// Write reports false if the ConfigMap is no longer at the version.
	Write func(ctx context.Context, key object.Key, version, name, value string) (bool, error)
	// Changed rings when a Verdict may have.
	Changed pace.Bell
	Log     *slog.Logger
	Trouble pace.Trouble
}

// said is the last status that an Annotator has written or agreed with.
type said struct {
	digest          object.Digest
	status, version string
}

// Run annotates until ctx ends. It says each thing once: sidecars whose OPAs disagree
// would otherwise overwrite each other for ever.
func (a *Annotator) Run(ctx context.Context) {
	history := map[object.Key]said{}
	for failures, next := 0, true; next; next = pace.Sleep(ctx, pace.Backoff(failures+1, annotationSpacing, annotationRetry)) {
		state := a.Store.Current()
		err := a.annotate(ctx, state, history)
		if ctx.Err() == nil {
			a.Trouble.Set(a.Log, "annotating ConfigMaps", err)
		}
		if failures++; err == nil {
			failures = 0
			select {
			case <-state.superseded.done:
			case <-a.Changed:
			case <-ctx.Done():
			}
		}
	}
}

func (a *Annotator) annotate(ctx context.Context, state *State, history map[object.Key]said) (failure error) {
	policies := map[string]*Fault{}
	for _, policy := range state.Views[DefaultView].Policies.All {
		policies[policy.ID] = policy.Fault
	}
	present, failing := map[object.Key]bool{}, map[string]bool{}
	for _, c := range state.ConfigMaps {
		present[c.Key] = true
		status, known := a.statusOf(c, policies)
		last, now := history[c.Key], said{digest: c.Digest, status: status, version: c.ResourceVersion}
		repeated := last.digest == now.digest && last.status == status && (c.Status != "" || last.version == now.version)
		if !known || state.Stale || repeated || failing[c.Namespace] {
			continue
		}
		if c.Status != status {
			written, err := a.Write(ctx, c.Key, c.ResourceVersion, StatusAnnotation, status)
			if err != nil {
				failure, failing[c.Namespace] = err, true
			}
			if !written {
				continue
			}
		}
		history[c.Key] = now
	}
	maps.DeleteFunc(history, func(key object.Key, _ said) bool { return !present[key] })
	return failure
}

func (a *Annotator) statusOf(c *ConfigMap, policies map[string]*Fault) (status string, known bool) {
	faults, known := slices.Clone(c.Faults), true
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
	return encodeStatus(faults), known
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
