package writer

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"path"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// Verb is a request's, as RBAC spells it.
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

// Sender sends a request once, as Manager, and returns the answer.
type Sender func(context.Context, Request) ([]byte, error)

// isConflict reports whether the object is not as it was seen.
func isConflict(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }

// IsPermanent reports whether the server has answered that it will not do what was asked.
func IsPermanent(err error) bool {
	return apierrors.IsForbidden(err) || apierrors.IsNotFound(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err)
}

// explain words a failure that many objects share alike, so that one cause makes one problem.
func (r Request) explain(err error) error {
	resource := path.Join(r.Resource.Plural, r.Subresource)
	name := path.Join(r.Resource.Name(), r.Subresource)
	if r.Type == Constraints {
		// Each template brings a resource of its own.
		resource = path.Join("*", r.Subresource)
	}
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		return fmt.Errorf("cannot %s %s: %w", r.Verb, name, withURL.Err)
	}
	switch {
	// Admission forbids too, and then gives its own reason.
	case apierrors.IsForbidden(err) && strings.Contains(err.Error(), fmt.Sprintf("cannot %s resource", r.Verb)):
		where := "the ClusterRole"
		if r.Type == ConfigMaps {
			where = "a Role in " + r.Namespace
		}
		return rewordedError{cause: err, text: fmt.Sprintf("cannot %s %s: forbidden; add this rule to %s: {apiGroups: [%q], resources: [%q], verbs: [%q]}",
			r.Verb, name, where, r.Resource.Group, resource, r.Verb)}
	case apierrors.IsAlreadyExists(err):
		return rewordedError{cause: err, text: fmt.Sprintf("cannot create %s: it exists without the label %s=%s, and so is left alone", r.Target, OwnerLabel, Manager)}
	case apierrors.IsNotFound(err) && r.Subresource != "":
		return rewordedError{cause: err, text: fmt.Sprintf("cannot %s %s: not found; its CRD needs the %s subresource", r.Verb, name, r.Subresource)}
	}
	return fmt.Errorf("cannot %s %s: %w", r.Verb, name, err)
}

// rewordedError replaces the text of an error.
type rewordedError struct {
	cause error
	text  string
}

func (e rewordedError) Error() string { return e.text }
func (e rewordedError) Unwrap() error { return e.cause }
