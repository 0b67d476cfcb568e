package publish

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/tidwall/gjson"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"

	"github.com/shardkeeper/shardkeeper/internal/kube"
	"github.com/shardkeeper/shardkeeper/internal/kube/writer"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

const (
	// maxEvents is how many may wait for the write budget.
	maxEvents = 20000
	// An Event is tried this often before it is dropped, so that it cannot hold up the rest for ever.
	eventAttempts                   = 10
	firstEventRetry, lastEventRetry = time.Second, 30 * time.Second
	lookupTimeout                   = 5 * time.Second
)

// events makes Gatekeeper's Events, at the pace of the write budget.
type events struct {
	*Tenure
}

// outbox holds the Events that are still to be made. It outlasts a term, since their findings count as announced.
type outbox struct {
	queue chan *event
	// sending has left the queue, or is nil.
	sending *event
}

type event struct {
	finding.Finding
	id                findingID
	constraintVersion string
}

func (e *events) add(c *constraint, found finding.Finding, id findingID) {
	found.Constraint, found.Message, found.Details = c.Constraint, cut(found.Message, messageBytes), nil
	select {
	case e.outbox.queue <- &event{Finding: found, id: id, constraintVersion: c.document.GroupVersionKind().Version}:
	default:
		e.drop(fmt.Sprintf("more than %d were waiting; see --write-qps", maxEvents))
	}
}

func (e *events) drop(why string) {
	e.metrics.droppedEvents.Inc()
	e.notes.set("Events", finding.Note(finding.WriteFailed, finding.Component("Events"), "some have been dropped, since %s", why))
}

func (e *events) run(ctx context.Context) {
	for {
		if e.outbox.sending == nil {
			select {
			case <-ctx.Done():
				return
			case e.outbox.sending = <-e.outbox.queue:
			}
		}
		if e.post(ctx, e.goal(ctx, e.outbox.sending)); ctx.Err() != nil {
			return
		}
		e.outbox.sending = nil
	}
}

func (e *events) post(ctx context.Context, goal writer.Goal) {
	for attempt := 1; ctx.Err() == nil; attempt++ {
		err := e.writer.Post(ctx, goal)
		if err == nil {
			return
		}
		if writer.IsFinal(err) || attempt == eventAttempts {
			e.drop("the API server did not take them")
			return
		}
		loop.Sleep(ctx, loop.Backoff(attempt, firstEventRetry, lastEventRetry))
	}
}

func (e *events) goal(ctx context.Context, v *event) writer.Goal {
	o := v.Object
	involved := corev1.ObjectReference{Kind: o.Kind, Name: o.Name, Namespace: cmp.Or(e.config.GatekeeperNamespace, policy.DefaultNamespace)}
	message := fmt.Sprintf("Constraint: %s, Message: %s", v.Constraint.Name, v.Message)
	if e.config.InvolvedNamespace {
		if involved.UID = e.uidOf(ctx, o); o.Namespace != "" {
			involved.Namespace = o.Namespace
		}
	} else {
		involved.UID = types.UID(strings.Join([]string{o.Kind, o.Namespace, o.Name, v.Constraint.Kind, "", v.Constraint.Name}, "/"))
		message = fmt.Sprintf("Resource Namespace: %s, %s", o.Namespace, message)
	}
	at := timestamp(v.FirstSeen)
	return writer.Goal{
		Target: writer.Target{
			Type: writer.Events, Resource: object.Resource{Kind: object.Kind{Version: "v1", Kind: "Event"}, Plural: "events", Namespaced: true},
			// One appearance has one name, so that a repeated request makes no second Event.
			Key: object.Key{Namespace: involved.Namespace, Name: fmt.Sprintf("%s.%016x.%x", writer.Manager, v.id, v.FirstSeen.UnixMilli())},
		},
		Values: map[writer.Field]writer.Value{
			"type": writer.ValueOf(corev1.EventTypeWarning), "reason": writer.ValueOf("AuditViolation"), "message": writer.ValueOf(message),
			"source component": writer.ValueOf("gatekeeper-audit"), "reportingComponent": writer.ValueOf("gatekeeper-audit"),
			"involvedObject": writer.ValueOf(involved),
			"firstTimestamp": writer.ValueOf(at), "lastTimestamp": writer.ValueOf(at), "count": writer.ValueOf(1),
			"metadata annotations": writer.ValueOf(map[string]string{
				"process": "audit", "auditTimestamp": at, "event_type": violationAudited,
				"constraint_group": policy.ConstraintGroup, "constraint_api_version": v.constraintVersion,
				"constraint_kind": v.Constraint.Kind, "constraint_name": v.Constraint.Name, "constraint_namespace": "",
				"constraint_action": v.EnforcementAction, "constraint_enforcement_actions": strings.Join(v.EnforcementActions, ","),
				"resource_group": o.Group, "resource_api_version": o.Version, "resource_kind": o.Kind,
				"resource_namespace": o.Namespace, "resource_name": o.Name,
			}),
		},
	}
}

// uidOf lets kubectl describe show the Event, which is worth having even if this fails.
func (e *events) uidOf(ctx context.Context, o finding.Object) (uid types.UID) {
	resource, served := e.brief.Load().Catalog.Find(object.Kind{Group: o.Group, Version: o.Version, Kind: o.Kind})
	if !served {
		return ""
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	target := kube.Target{Resource: resource, Namespace: o.Namespace, Fields: fields.OneTermEqualSelector("metadata.name", o.Name).String(), MetadataOnly: true}
	_ = e.config.Cluster.List(ctx, target, func(page []object.Raw) error {
		uid = types.UID(gjson.GetBytes(page[0].Body, "metadata.uid").Str)
		return nil
	})
	return uid
}
