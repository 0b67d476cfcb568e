package publish

import (
	"cmp"
	"encoding/json"
	"log/slog"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

const (
	violationAudited = "violation_audited"
	withheldMessage  = "the message is not logged, since it may quote a Secret; the API has it"
	withheldAnswers  = "the message is not logged, since it may quote a provider's keys or answers; the API has it"
)

// logLines writes log lines in the format of Gatekeeper's audit, for one round.
type logLines struct {
	log *slog.Logger
	// byConstraint caches loggers, so that the attributes of a constraint are encoded only once.
	byConstraint map[*constraint]*slog.Logger
	// quotesSecrets caches mayQuoteSecrets.
	quotesSecrets map[constraintOnKind]bool
}

type constraintOnKind struct {
	*constraint
	kind object.Kind
}

func newLogLines(log *slog.Logger, r *round) *logLines {
	return &logLines{
		log:           log.With("process", "audit", "audit_id", timestamp(r.At), "semantic", true),
		byConstraint:  map[*constraint]*slog.Logger{},
		quotesSecrets: map[constraintOnKind]bool{},
	}
}

func (l *logLines) about(c *constraint) *slog.Logger {
	kind := c.document.GroupVersionKind()
	return l.log.With("constraint_group", kind.Group, "constraint_api_version", kind.Version,
		"constraint_kind", c.Kind, "constraint_name", c.Name, "constraint_namespace", "")
}

func (l *logLines) violation(c *constraint, f finding.Finding) {
	if l.byConstraint[c] == nil {
		annotations := c.document.GetAnnotations()
		delete(annotations, corev1.LastAppliedConfigAnnotation)
		l.byConstraint[c] = l.about(c).With("event_type", violationAudited, "constraint_annotations", annotations)
	}
	if l.mayQuoteSecrets(c, f.Object) {
		f.Message, f.Details = withheldMessage, json.RawMessage("{}")
	} else if c.compiled != nil && c.compiled.MayQuoteProviders() {
		f.Message, f.Details = withheldAnswers, json.RawMessage("{}")
	}
	l.byConstraint[c].Info(truncate(f.Message, messageBytes), "details", f.Details,
		"constraint_action", f.EnforcementAction, "constraint_enforcement_actions", append([]string{}, f.EnforcementActions...),
		"resource_group", f.Object.Group, "resource_api_version", f.Object.Version, "resource_kind", f.Object.Kind,
		"resource_namespace", f.Object.Namespace, "resource_name", f.Object.Name)
}

func (l *logLines) mayQuoteSecrets(c *constraint, o finding.Object) bool {
	key := constraintOnKind{c, object.Kind{Group: o.Group, Version: o.Version, Kind: o.Kind}}
	quotes, known := l.quotesSecrets[key]
	if !known {
		quotes = c.compiled != nil && c.compiled.MayExposeSecrets(object.Resource{Kind: key.kind, Namespaced: o.Namespace != ""})
		l.quotesSecrets[key] = quotes
	}
	return quotes
}

func (l *logLines) started() {
	l.log.Info("auditing constraints and violations", "event_type", "audit_started")
}

func (l *logLines) constraint(c *constraint) {
	action, _, _ := unstructured.NestedString(c.document.Object, "spec", "enforcementAction")
	if c.compiled != nil && c.compiled.Native {
		action = c.compiled.Action()
	}
	l.about(c).Info("audit results for constraint", "event_type", "constraint_audited",
		"constraint_action", cmp.Or(action, finding.Deny), "constraint_status", "enforced", "constraint_violations", strconv.Itoa(c.total))
}

// finished ends an audit run. It does not call a run with gaps complete.
func (l *logLines) finished(took time.Duration, gaps []finding.Problem) {
	if len(gaps) > 0 {
		l.log.Warn("auditing is incomplete", "event_type", "audit_incomplete", "duration", took.String(), "gaps", gapLines(gaps))
		return
	}
	l.log.Info("auditing is complete", "event_type", "audit_finished", "duration", took.String())
}
