package kube

import (
	"errors"
	"fmt"
	"net/url"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// requestError is a failed list or watch. Its text is the same for every
// namespace of a resource, so that one cause makes one problem.
type requestError struct {
	verb     string
	resource object.Resource
	cause    error
}

func (e *requestError) Unwrap() error { return e.cause }

func (e *requestError) Error() string {
	if apierrors.IsForbidden(e.cause) {
		return fmt.Sprintf("cannot %s %s: forbidden; add this rule to the ClusterRole: {apiGroups: [%q], resources: [%q], verbs: [\"list\", \"watch\"]}",
			e.verb, e.resource.Name(), e.resource.Group, e.resource.Plural)
	}
	cause := e.cause
	if withURL, ok := errors.AsType[*url.Error](cause); ok {
		cause = withURL.Err
	}
	return fmt.Sprintf("cannot %s %s: %v", e.verb, e.resource.Name(), cause)
}

// IsRefusal reports whether the server answered that it will not serve a
// resource, as opposed to being busy or out of reach.
func IsRefusal(err error) bool {
	_, answered := errors.AsType[*apierrors.StatusError](err)
	return answered && !isExpired(err) && !apierrors.IsTooManyRequests(err) && !apierrors.IsUnauthorized(err) && !apierrors.IsTimeout(err)
}

func isExpired(err error) bool { return apierrors.IsResourceExpired(err) || apierrors.IsGone(err) }
