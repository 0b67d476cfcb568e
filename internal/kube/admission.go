package kube

import (
	"context"
	"errors"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// failedAdmission reports whether a write was stopped by an admission webhook or policy, or by the failure of one.
// The API server gives these no reason of their own, only a text.
func failedAdmission(err error) bool {
	status, answered := errors.AsType[*apierrors.StatusError](err)
	if !answered {
		return false
	}
	message := status.ErrStatus.Message
	return strings.Contains(message, `webhook "`) || strings.Contains(message, "AdmissionPolicy")
}

// MayBeBlocked reports whether admission may have stopped a write. A webhook that hangs outlasts the request.
func MayBeBlocked(err error) bool {
	return failedAdmission(err) || errors.Is(err, context.DeadlineExceeded) || apierrors.IsTimeout(err)
}

// LacksPermission reports whether a request was refused by authorization, so that an RBAC rule would mend it.
func LacksPermission(err error) bool { return apierrors.IsForbidden(err) && !failedAdmission(err) }
