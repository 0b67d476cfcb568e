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

// eventSender makes Gatekeeper's Events, at the pace of the write budget.
type eventSender struct {
	*TermPublisher
}

// eventQueue holds the Events that are still to be made. It outlasts a term, since their findings count as announced.
type eventQueue struct {
	queue chan *event
	// sending has left the queue, or is nil.
	sending *event
}

type event struct {
	finding.Finding
	id                findingID
	constraintVersion string
}

func (s *eventSender) add(c *constraint, found finding.Finding, id findingID) {
	found.Constraint, found.Message, found.Details = c.Constraint, truncate(found.Message, messageBytes), nil
	select {
	case s.eventQueue.queue <- &event{Finding: found, id: id, constraintVersion: c.document.GroupVersionKind().Version}:
	default:
		s.drop(fmt.Sprintf("more than %d were waiting; see --write-qps", maxEvents))
	}
}

func (s *eventSender) drop(why string) {
	s.metrics.droppedEvents.Inc()
	s.notes.set("Events", finding.Note(finding.WriteFailed, finding.Component("Events"), "some have been dropped, since %s", why))
}

func (s *eventSender) run(ctx context.Context) {
	for {
		if s.eventQueue.sending == nil {
			select {
			case <-ctx.Done():
				return
			case s.eventQueue.sending = <-s.eventQueue.queue:
			}
		}
		if s.post(ctx, s.desiredEvent(ctx, s.eventQueue.sending)); ctx.Err() != nil {
			return
		}
		s.eventQueue.sending = nil
	}
}

func (s *eventSender) post(ctx context.Context, goal writer.Desired) {
	for attempt := 1; ctx.Err() == nil; attempt++ {
		err := s.writer.CreateOnce(ctx, goal)
		if err == nil {
			return
		}
		if writer.IsPermanent(err) || attempt == eventAttempts {
			s.drop("the API server did not take them")
			return
		}
		loop.Sleep(ctx, loop.Backoff(attempt, firstEventRetry, lastEventRetry))
	}
}

func (s *eventSender) desiredEvent(ctx context.Context, v *event) writer.Desired {
	o := v.Object
	involved := corev1.ObjectReference{Kind: o.Kind, Name: o.Name, Namespace: cmp.Or(s.config.GatekeeperNamespace, policy.DefaultNamespace)}
	message := fmt.Sprintf("Constraint: %s, Message: %s", v.Constraint.Name, v.Message)
	if s.config.InvolvedNamespace {
		if involved.UID = s.uidOf(ctx, o); o.Namespace != "" {
			involved.Namespace = o.Namespace
		}
	} else {
		involved.UID = types.UID(strings.Join([]string{o.Kind, o.Namespace, o.Name, v.Constraint.Kind, "", v.Constraint.Name}, "/"))
		message = fmt.Sprintf("Resource Namespace: %s, %s", o.Namespace, message)
	}
	at := timestamp(v.FirstSeen)
	return writer.Desired{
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
func (s *eventSender) uidOf(ctx context.Context, o finding.Object) (uid types.UID) {
	resource, served := s.snapshot.Load().Catalog.Find(object.Kind{Group: o.Group, Version: o.Version, Kind: o.Kind})
	if !served {
		return ""
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	target := kube.Target{Resource: resource, Namespace: o.Namespace, FieldSelector: fields.OneTermEqualSelector("metadata.name", o.Name).String(), MetadataOnly: true}
	_ = s.config.Cluster.List(ctx, target, func(page []object.Raw) error {
		uid = types.UID(gjson.GetBytes(page[0].Body, "metadata.uid").Str)
		return nil
	})
	return uid
}
