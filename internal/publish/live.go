package publish

import (
	"encoding/json"
	"time"

	"github.com/tidwall/gjson"

	"github.com/shardkeeper/shardkeeper/internal/kube/writer"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/policy/source"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// The fields of a constraint's or a template's status. Gatekeeper defines all but auditGaps.
const (
	totalField      writer.Field = "status totalViolations"
	violationsField writer.Field = "status violations"
	timestampField  writer.Field = "status auditTimestamp"
	gapsField       writer.Field = "status auditGaps"
	byPodField      writer.Field = "status byPod"
	createdField    writer.Field = "status created"
)

// liveObject holds what the reconcilers need from one version of a template or a constraint in the cluster.
type liveObject struct {
	target     writer.Target
	digest     object.Digest
	observed   writer.Observed
	uid        string
	generation int64
	deleting   bool

	// audit is the result in its status. It is valid only if hasTotal is set.
	audit    pool.ConstraintStatus
	hasTotal bool
	// otherAuditor is the last field manager other than ours that changed auditTimestamp, at otherAuditorAt.
	otherAuditor   string
	otherAuditorAt time.Time
	// otherPods holds the entries of byPod that are not the pool's.
	otherPods []json.RawMessage
}

// observeAll parses only the objects that have changed since the previous round.
func observeAll(snapshot *Snapshot, previous map[finding.Subject]*liveObject) map[finding.Subject]*liveObject {
	all := make(map[finding.Subject]*liveObject, len(snapshot.Live))
	for _, live := range snapshot.Live {
		target := writer.Target{Resource: live.Resource, Key: live.Key}
		subject := finding.Subject{Kind: live.Resource.Kind.Kind, Name: live.String()}
		switch policy.RoleOf(live.Resource.GroupKind()) {
		case policy.RoleTemplate:
			target.Type, subject.Type = writer.Templates, finding.SubjectTemplate
		case policy.RoleConstraint:
			target.Type, subject.Type = writer.Constraints, finding.SubjectConstraint
		default:
			continue
		}
		o := previous[subject]
		if o == nil || o.digest != live.Digest {
			o = observe(target, live, o, snapshot.At)
		}
		all[subject] = o
	}
	return all
}

// observe parses an object. before is its previous version, or nil.
func observe(target writer.Target, live source.LiveObject, before *liveObject, now time.Time) *liveObject {
	field := func(path string) gjson.Result { return gjson.GetBytes(live.Body, path) }
	total := field("status.totalViolations")
	o := &liveObject{
		target: target, digest: live.Digest, uid: field("metadata.uid").Str, generation: field("metadata.generation").Int(),
		observed: writer.Observe(live.Body, totalField, violationsField, timestampField, gapsField, byPodField, createdField),
		hasTotal: total.Type == gjson.Number, deleting: live.Deleting,
	}
	o.audit = pool.ConstraintStatus{
		TotalViolations: int(total.Int()),
		AuditTimestamp:  field("status.auditTimestamp").Str,
		Manager:         o.observed.ManagerOf(timestampField),
	}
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
	// If we wrote byPod last, it has no new entries from others. A webhook may have changed our entry's id, though,
	// and keeping that as another Pod's would add one more entry with each write.
	if o.observed.ManagerOf(byPodField) == writer.Manager {
		o.otherPods = before.otherPods
	}
	return o
}

func (o *liveObject) desiredStatus(values map[writer.Field]writer.Value) writer.Desired {
	return writer.Desired{Target: o.target, Subresource: "status", Values: values}
}
