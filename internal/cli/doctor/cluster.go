package doctor

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// clockSkew is how far the leader's clock may be behind the doctor's.
const clockSkew = time.Minute

func (e *checker) checkAPIServer(ctx context.Context) (reachable bool) {
	err := e.Cluster.Login(ctx)
	if err == nil {
		e.catalog, err = e.Cluster.Discover(ctx)
	}
	if err != nil {
		e.report(Result{Fault, "API server", err.Error(),
			"check --kubeconfig, --context and their credentials; kubectl get --raw /readyz asks the same"})
		e.report(Result{Unchecked, "cluster", "permissions, the Lease and what policies match",
			"make the API server answer, and run doctor again"})
		return false
	}
	e.ok("API server", "it is ready, and lists %d resources", len(e.catalog.Resources))
	for _, kind := range e.Publishing.ReportKinds() {
		if _, served := e.catalog.Find(kind); !served {
			e.report(Result{Fault, "Reports", "the cluster does not serve " + kind.String(), "install its CRD, or change --reports"})
		}
	}
	return true
}

func (e *checker) checkLease(ctx context.Context) {
	if e.Lease == nil {
		return
	}
	subject := "Lease " + e.Lease.String()
	client, err := e.Cluster.Leases(checkTimeout)
	if err != nil {
		e.report(Result{Unchecked, subject, err.Error(), "check --kubeconfig"})
		return
	}
	lease, err := client.Leases(e.Lease.Namespace).Get(ctx, e.Lease.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		e.checkLeaseNamespace(ctx, subject)
		return
	case err != nil:
		e.report(Result{Unchecked, subject, err.Error(), "run doctor as someone who may get it"})
		return
	}
	holder := ptr.Deref(lease.Spec.HolderIdentity, "")
	duration := time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0)) * time.Second
	switch renewed := ptr.Deref(lease.Spec.RenewTime, metav1.MicroTime{}); {
	case holder == "":
		e.ok(subject, "it is free")
	case time.Since(renewed.Time) > duration+clockSkew:
		e.report(Result{Warning, subject,
			fmt.Sprintf("%s last renewed it at %s, and nobody has taken over", holder, renewed.UTC().Format(time.RFC3339)),
			"start a coordinator; if one runs, its /readyz says why it does not lead"})
	default:
		e.ok(subject, "%s holds it", holder)
	}
}

func (e *checker) checkLeaseNamespace(ctx context.Context, subject string) {
	// If Namespaces cannot be read, a missing one goes unnoticed until a coordinator starts.
	namespace, err := e.Cluster.Get(ctx, object.Namespaces(), object.Key{Name: e.Lease.Namespace})
	if err == nil && namespace.Deleted() {
		e.report(Result{Fault, subject, "its namespace does not exist", "create that, or change --leader-election-namespace"})
		return
	}
	e.ok(subject, "the first coordinator will create it")
}
