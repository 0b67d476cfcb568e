package policy

import (
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

// A CronJob ends the name of a Job with its time in minutes. These are the years 2021 to 2140,
// which leaves out a date such as 20260131.
const earliestRun, latestRun = 26_830_000, 89_999_999

// workload is what controls the object. The step from a ReplicaSet to its Deployment, and
// from a Job to its CronJob, goes by the names that those give, so that neither has to be read.
func (r *Review) workload() finding.Workload {
	if r.object == nil {
		return finding.Workload{}
	}
	owner := controllerOf(r.object)
	last := strings.LastIndexByte(owner.Name, '-')
	if last <= 0 {
		return owner
	}
	parent, suffix := owner.Name[:last], owner.Name[last+1:]
	switch owner.Kind {
	case "ReplicaSet":
		if suffix == r.subjects[0].labels["pod-template-hash"] {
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
