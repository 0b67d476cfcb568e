package publish

import (
	"encoding/json"
	"time"

	"github.com/tidwall/gjson"

	"github.com/shardkeeper/shardkeeper/internal/kube/writer"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/policy/source"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// The fields of a constraint's or a template's status. All but the gaps are Gatekeeper's.
const (
	totalField      writer.Field = "status totalViolations"
	violationsField writer.Field = "status violations"
	timestampField  writer.Field = "status auditTimestamp"
	gapsField       writer.Field = "status auditGaps"
	byPodField      writer.Field = "status byPod"
	createdField    writer.Field = "status created"
)

// liveObject is what matters of one version of a template or constraint in the cluster.
type liveObject struct {
	target     writer.Target
	digest     object.Digest
	observed   writer.Observed
	uid        string
	generation int64

	// audit is the result in its status, which counts if hasTotal is set.
	audit    pool.ConstraintStatus
	hasTotal bool
	// otherAuditor is the last other field manager that was seen to move the timestamp, at rivalAt.
	otherAuditor   string
	otherAuditorAt time.Time
	// otherPods holds the entries of byPod that are not the pool's.
	otherPods []json.RawMessage
}

// observeAll reads only the objects that have changed since the earlier ones.
func observeAll(snapshot *Snapshot, earlier map[string]*liveObject) map[string]*liveObject {
	all := make(map[string]*liveObject, len(snapshot.Live))
	for _, live := range snapshot.Live {
		target := writer.Target{Type: writer.Constraints, Resource: live.Resource, Key: live.Key}
		if role := policy.RoleOf(live.Resource.GroupKind()); role == policy.RoleTemplate {
			target.Type = writer.Templates
		} else if role != policy.RoleConstraint {
			continue
		}
		subject := target.String()
		if all[subject] = earlier[subject]; all[subject] == nil || all[subject].digest != live.Digest {
			all[subject] = observe(target, live, earlier[subject], snapshot.At)
		}
	}
	return all
}

// observe takes the version before, which may be nil.
func observe(target writer.Target, live source.LiveObject, before *liveObject, now time.Time) *liveObject {
	field := func(path string) gjson.Result { return gjson.GetBytes(live.Body, path) }
	total := field("status.totalViolations")
	o := &liveObject{
		target: target, digest: live.Digest, uid: field("metadata.uid").Str, generation: field("metadata.generation").Int(),
		observed: writer.Observe(live.Body, totalField, violationsField, timestampField, gapsField, byPodField, createdField),
		hasTotal: total.Type == gjson.Number,
	}
	o.audit = pool.ConstraintStatus{TotalViolations: int(total.Int()), AuditTimestamp: field("status.auditTimestamp").Str, Manager: o.observed.ManagerOf(timestampField)}
	for _, entry := range field("status.byPod").Array() {
		if entry.Get("id").Str != writer.Manager {
			o.otherPods = append(o.otherPods, json.RawMessage(entry.Raw))
		}
	}
	if before == nil || before.uid != o.uid {
		return o
	}
	o.otherAuditor, o.otherAuditorAt = before.otherAuditor, before.otherAuditorAt
	if manager := o.audit.Manager; o.audit.AuditTimestamp != before.audit.AuditTimestamp && manager != "" && manager != writer.Manager {
		o.otherAuditor, o.otherAuditorAt = manager, now
	}
	// A webhook could disguise the pool's entry, which would then be added again and again.
	if o.observed.ManagerOf(byPodField) == writer.Manager {
		o.otherPods = before.otherPods
	}
	return o
}

func (o *liveObject) desiredStatus(values map[writer.Field]writer.Value) writer.Desired {
	return writer.Desired{Target: o.target, Subresource: "status", Values: values}
}
