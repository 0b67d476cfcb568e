package publish

import (
	"encoding/json"
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/kube/writer"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

// podStatus is an entry of byPod, in Gatekeeper's shape. One stands for the whole pool,
// so none goes stale as Pods are replaced.
type podStatus struct {
	ID                 string     `json:"id"`
	TemplateUID        string     `json:"templateUID,omitempty"`
	ConstraintUID      string     `json:"constraintUID,omitempty"`
	ObservedGeneration int64      `json:"observedGeneration"`
	Operations         []string   `json:"operations"`
	Enforced           *bool      `json:"enforced,omitempty"`
	Errors             []podError `json:"errors,omitempty"`
}

type podError struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

// byPod returns the object's list, with the pool's entry brought up to date.
func (o *liveObject) byPod(gaps []finding.Problem) writer.Value {
	entry := podStatus{ID: writer.Manager, ObservedGeneration: o.generation, Operations: []string{"audit", "generate", "status"}}
	if o.target.Type == writer.Templates {
		entry.TemplateUID = o.uid
	} else {
		entry.ConstraintUID, entry.Enforced = o.uid, new(len(gaps) == 0)
	}
	for _, fault := range gaps[:min(len(gaps), maxGaps)] {
		entry.Errors = append(entry.Errors, podError{Code: "ingest_error", Message: truncate(fault.Message, gapBytes)})
	}
	encoded, _ := json.Marshal(entry)
	return writer.ValueOf(append(slices.Clip(o.otherPods), encoded))
}
