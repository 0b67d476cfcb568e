package kube

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// requestError is a failed list or watch. Its text leaves out the namespace and the URL, so that one cause makes one problem.
type requestError struct {
	verb     string
	resource object.Resource
	cause    error
}

func (e *requestError) Unwrap() error { return e.cause }

func (e *requestError) Error() string {
	if apierrors.IsForbidden(e.cause) {
		rule := fmt.Sprintf(`{apiGroups: [%q], resources: [%q], verbs: ["list", "watch"]}`, e.resource.Group, e.resource.Plural)
		return fmt.Sprintf("cannot %s %s: forbidden; add this rule to the ClusterRole: %s", e.verb, e.resource.Name(), rule)
	}
	cause := e.cause
	if withURL, ok := errors.AsType[*url.Error](cause); ok {
		cause = withURL.Err
	}
	return fmt.Sprintf("cannot %s %s: %v", e.verb, e.resource.Name(), cause)
}

func failedWatch(err error) bool {
	failed, ok := errors.AsType[*requestError](err)
	return ok && failed.verb == "watch"
}

// IsOutage reports whether a request failed because the server is unreachable, overloaded or unwell.
func IsOutage(err error) bool {
	if status, answered := errors.AsType[*apierrors.StatusError](err); answered {
		return status.ErrStatus.Code == http.StatusTooManyRequests || status.ErrStatus.Code >= http.StatusInternalServerError
	}
	_, sent := errors.AsType[*url.Error](err)
	return sent || errors.Is(err, errNotReady)
}

// IsRefusal reports whether the server answered that it will not serve a resource, as opposed to being busy or unreachable.
func IsRefusal(err error) bool {
	_, answered := errors.AsType[*apierrors.StatusError](err)
	return answered && !isExpired(err) && !apierrors.IsTooManyRequests(err) && !apierrors.IsUnauthorized(err) && !apierrors.IsTimeout(err)
}

// isExpired reports whether the server no longer has a resourceVersion or a continue token.
func isExpired(err error) bool { return apierrors.IsResourceExpired(err) || apierrors.IsGone(err) }

// failedAdmission reports whether an admission webhook or policy denied a write, or failed.
// The API server has no status reason for this, so only the message can tell.
func failedAdmission(err error) bool {
	status, answered := errors.AsType[*apierrors.StatusError](err)
	return answered && (strings.Contains(status.Error(), `webhook "`) || strings.Contains(status.Error(), "AdmissionPolicy"))
}

// MayBeBlocked reports whether admission may have stopped a write. A webhook that hangs shows only as a timeout.
func MayBeBlocked(err error) bool {
	return failedAdmission(err) || errors.Is(err, context.DeadlineExceeded) || apierrors.IsTimeout(err)
}

// LacksPermission reports whether authorization denied a request, so that an RBAC rule would fix it.
func LacksPermission(err error) bool { return apierrors.IsForbidden(err) && !failedAdmission(err) }
