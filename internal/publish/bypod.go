package publish

import (
	"encoding/json"
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/kube/writer"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

// podStatus is an entry of status.byPod, in Gatekeeper's format. One entry stands for the whole pool, so none is left
// behind when Pods are replaced.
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

// byPod returns the object's status.byPod, with the pool's entry up to date.
func (o *liveObject) byPod(gaps []finding.Problem) writer.Value {
	entry := podStatus{ID: writer.Manager, ObservedGeneration: o.generation, Operations: []string{"audit", "generate", "status"}}
	if o.target.Type == writer.Templates {
		entry.TemplateUID = o.uid
	} else {
		entry.ConstraintUID = o.uid
		entry.Enforced = new(len(gaps) == 0)
	}
	for _, gap := range gaps[:min(len(gaps), maxGaps)] {
		entry.Errors = append(entry.Errors, podError{Code: "ingest_error", Message: truncate(gap.Message, gapBytes)})
	}
	encoded, _ := json.Marshal(entry)
	return writer.ValueOf(append(slices.Clip(o.otherPods), encoded))
}
