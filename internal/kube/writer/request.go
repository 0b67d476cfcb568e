package writer

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"path"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// Verb is a request's RBAC verb.
type Verb string

// The verbs that a Writer uses. A patch is a JSON merge patch.
const (
	Create Verb = "create"
	Patch  Verb = "patch"
	Delete Verb = "delete"
)

// Request is one write.
type Request struct {
	Verb Verb
	Target
	Subresource string
	Body        []byte
	DryRun      bool
}

// Sender sends a request exactly once, with Manager as the field manager, and returns the response body.
type Sender func(context.Context, Request) ([]byte, error)

// isConflict reports whether the object has changed, or has been created, since it was observed.
func isConflict(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }

// IsPermanent reports whether repeating a request would fail in the same way.
func IsPermanent(err error) bool {
	return apierrors.IsForbidden(err) || apierrors.IsNotFound(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err)
}

// IsNamespaceClosed reports whether a create has failed because its namespace is terminating, or does not exist.
func IsNamespaceClosed(err error) bool {
	status, answered := errors.AsType[*apierrors.StatusError](err)
	if !answered || status.ErrStatus.Details == nil {
		return false
	}
	return apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) ||
		(apierrors.IsNotFound(err) && status.ErrStatus.Details.Kind == "namespaces")
}

// explain says how to fix a failure. It leaves the object's name out where it can, so that one cause makes one problem.
func (r Request) explain(err error) error {
	resource := path.Join(r.Resource.Plural, r.Subresource)
	name := path.Join(r.Resource.Name(), r.Subresource)
	if r.Type == Constraints {
		// Each template adds a resource, so the rule needs a wildcard.
		resource = path.Join("*", r.Subresource)
	}
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		return fmt.Errorf("cannot %s %s: %w", r.Verb, name, withURL.Err)
	}
	switch {
	// Admission also answers Forbidden, but with a different message.
	case apierrors.IsForbidden(err) && strings.Contains(err.Error(), fmt.Sprintf("cannot %s resource", r.Verb)):
		where := "the ClusterRole"
		if r.Type == ConfigMaps {
			where = "a Role in " + r.Namespace
		}
		return reword(err, "cannot %s %s: forbidden; add this rule to %s: {apiGroups: [%q], resources: [%q], verbs: [%q]}",
			r.Verb, name, where, r.Resource.Group, resource, r.Verb)
	case apierrors.IsAlreadyExists(err):
		return reword(err, "cannot create %s: it exists without the label %s=%s, and so is left alone", r.Target, OwnerLabel, Manager)
	case apierrors.IsNotFound(err) && r.Subresource != "":
		return reword(err, "cannot %s %s: not found; its CRD needs the %s subresource", r.Verb, name, r.Subresource)
	}
	return fmt.Errorf("cannot %s %s: %w", r.Verb, name, err)
}

// rewordedError replaces the text of an error, and keeps its status.
type rewordedError struct {
	cause error
	text  string
}

func reword(cause error, format string, args ...any) error {
	return rewordedError{cause: cause, text: fmt.Sprintf(format, args...)}
}

func (e rewordedError) Error() string { return e.text }
func (e rewordedError) Unwrap() error { return e.cause }
