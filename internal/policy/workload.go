package policy

import (
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

// A CronJob ends the name of each Job with its scheduled time, in minutes since 1970.
// These bounds are the years 2021 and 2140, so that a date such as 20260131 is not mistaken for one.
const earliestRun, latestRun = 26_830_000, 89_999_999

// workload returns the object's top-level controller. It infers a ReplicaSet's Deployment
// and a Job's CronJob from their names, so that no other object has to be read.
func (r *Review) workload() finding.Workload {
	if r.Object == nil {
		return finding.Workload{}
	}
	owner := controllerOf(r.Object)
	last := strings.LastIndexByte(owner.Name, '-')
	if last <= 0 {
		return owner
	}
	parent, suffix := owner.Name[:last], owner.Name[last+1:]
	switch owner.Kind {
	case "ReplicaSet":
		if suffix == r.Metadata[0].Labels["pod-template-hash"] {
			return finding.Workload{Kind: "Deployment", Name: parent}
		}
	case "Job":
		if run, _ := strconv.Atoi(suffix); run >= earliestRun && run <= latestRun {
			return finding.Workload{Kind: "CronJob", Name: parent}
		}
	}
	return owner
}

func controllerOf(o *unstructured.Unstructured) (controller finding.Workload) {
	field, _, _ := unstructured.NestedFieldNoCopy(o.Object, "metadata", "ownerReferences")
	references, _ := field.([]any)
	for _, item := range references {
		if reference, _ := item.(map[string]any); reference["controller"] == true {
			controller.Kind, _ = reference["kind"].(string)
			controller.Name, _ = reference["name"].(string)
		}
	}
	return controller
}
