package publish

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/tidwall/gjson"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/shardkeeper/shardkeeper/internal/kube/writer"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

const (
	// maxEvents is how many Events may wait for the write budget.
	maxEvents = 20000
	// An Event is dropped after eventAttempts, so that it cannot block the others for ever.
	eventAttempts                        = 10
	initialEventBackoff, maxEventBackoff = time.Second, 30 * time.Second
	// lookupTimeout bounds a read that publishing can do without.
	lookupTimeout = 5 * time.Second
)

// eventSender creates Events in Gatekeeper's format, as fast as the write budget allows.
type eventSender struct{ *TermPublisher }

// eventQueue holds the Events that have not been created yet. It outlasts a term, because their findings already count as announced.
type eventQueue struct {
	waiting chan *event
	// sending is the Event that was taken from waiting and is not finished, or nil.
	sending *event
}

type event struct {
	finding.Finding
	id            findingID
	constraintAPI schema.GroupVersion
}

func (s *eventSender) add(c *constraint, found finding.Finding, id findingID) {
	found.Constraint = c.Constraint
	found.Message = truncate(found.Message, messageBytes)
	found.Details = nil
	select {
	case s.eventQueue.waiting <- &event{Finding: found, id: id, constraintAPI: c.document.GroupVersionKind().GroupVersion()}:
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
			case s.eventQueue.sending = <-s.eventQueue.waiting:
			}
		}
		s.create(ctx, s.desiredEvent(ctx, s.eventQueue.sending))
		if ctx.Err() != nil {
			return
		}
		s.eventQueue.sending = nil
	}
}

func (s *eventSender) create(ctx context.Context, desired writer.Desired) {
	for attempt := 1; ctx.Err() == nil; attempt++ {
		err := s.writer.CreateOnce(ctx, desired)
		if err == nil {
			return
		}
		if writer.IsPermanent(err) || attempt == eventAttempts {
			s.drop("the API server did not take them")
			return
		}
		loop.Sleep(ctx, loop.Backoff(attempt, initialEventBackoff, maxEventBackoff))
	}
}

func (s *eventSender) desiredEvent(ctx context.Context, e *event) writer.Desired {
	o := e.Object
	namespace := cmp.Or(s.config.EventNamespace, s.config.GatekeeperNamespace, policy.DefaultNamespace)
	involved := corev1.ObjectReference{Kind: o.Kind, Name: o.Name, Namespace: namespace}
	message := fmt.Sprintf("Constraint: %s, Message: %s", e.Constraint.Name, e.Message)
	if s.config.InvolvedNamespace {
		involved.UID = s.uidOf(ctx, o)
		involved.Namespace = cmp.Or(o.Namespace, involved.Namespace)
	} else {
		involved.UID = types.UID(strings.Join([]string{o.Kind, o.Namespace, o.Name, e.Constraint.Kind, "", e.Constraint.Name}, "/"))
		message = fmt.Sprintf("Resource Namespace: %s, %s", o.Namespace, message)
	}
	at := timestamp(e.FirstSeen)
	return writer.Desired{
		Target: writer.Target{
			Type:     writer.Events,
			Resource: object.Resource{Kind: object.Kind{Version: "v1", Kind: "Event"}, Plural: "events", Namespaced: true},
			// The name depends only on the finding and when it appeared, so a repeated request creates no second Event.
			Key: object.Key{Namespace: involved.Namespace, Name: fmt.Sprintf("%s.%016x.%x", writer.Manager, e.id, e.FirstSeen.UnixMilli())},
		},
		Values: map[writer.Field]writer.Value{
			"type":               writer.ValueOf(corev1.EventTypeWarning),
			"reason":             writer.ValueOf("AuditViolation"),
			"message":            writer.ValueOf(message),
			"source component":   writer.ValueOf("gatekeeper-audit"),
			"reportingComponent": writer.ValueOf("gatekeeper-audit"),
			"involvedObject":     writer.ValueOf(involved),
			"firstTimestamp":     writer.ValueOf(at),
			"lastTimestamp":      writer.ValueOf(at),
			"count":              writer.ValueOf(1),
			"metadata annotations": writer.ValueOf(map[string]string{
				"process": "audit", "auditTimestamp": at, "event_type": violationAudited,
				"constraint_group": e.constraintAPI.Group, "constraint_api_version": e.constraintAPI.Version,
				"constraint_kind": e.Constraint.Kind, "constraint_name": e.Constraint.Name, "constraint_namespace": "",
				"constraint_action": e.EnforcementAction, "constraint_enforcement_actions": strings.Join(e.EnforcementActions, ","),
				"resource_group": o.Group, "resource_api_version": o.Version, "resource_kind": o.Kind,
				"resource_namespace": o.Namespace, "resource_name": o.Name,
			}),
		},
	}
}

// uidOf returns an object's UID, which kubectl describe needs to show its Events. If the lookup fails, the UID is empty
// and the Event is still created.
func (s *eventSender) uidOf(ctx context.Context, o finding.Object) types.UID {
	resource, served := s.snapshot.Load().Catalog.Find(object.Kind{Group: o.Group, Version: o.Version, Kind: o.Kind})
	if !served {
		return ""
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	raw, _ := s.config.Cluster.GetMetadata(ctx, resource, object.Key{Namespace: o.Namespace, Name: o.Name})
	return types.UID(gjson.GetBytes(raw.Body, "metadata.uid").Str)
}
