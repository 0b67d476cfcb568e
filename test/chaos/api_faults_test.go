package chaos

import (
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/shardkeeper/shardkeeper/test/testbed"
)

func apiFaults() []fault {
	const server = "API server"
	return []fault{
		{name: "API server restarted", target: server, slow: true, inject: func(in *injection) error { return in.kube.Restart(in.ctx) }},
		{name: "API server away for two Leases", target: server, slow: true, inject: func(in *injection) error {
			in.kube.Server.Kill()
			in.wait(2*leaseDuration, 5*leaseDuration/2)
			return in.kube.Restart(in.ctx)
		}},
		{name: "API server answering 429", target: server, inject: func(in *injection) error {
			during(&in.apiProxy.throttling, func() {
				if in.coinFlip() {
					in.apiProxy.endWatches()
				}
				in.waitRandomly()
			})
			return nil
		}},
		{name: "one kind failing", target: "reads", slow: true, inject: func(in *injection) error {
			in.forbidden.Store(true)
			in.failReads("/" + pick(in.random, []string{"configmaps", "ingresses", "namespaces", "constrainttemplates", "marked"}))
			return nil
		}},
		// Unlike one kind that fails, this must never make a total fall short, even if Redis loses its data meanwhile.
		{name: "every kind failing on a ready API server", target: "reads", slow: true, inject: func(in *injection) error {
			in.failReads("")
			return nil
		}},
		{name: "watches expired", target: "watches", inject: func(in *injection) error {
			in.expireWatches()
			return nil
		}},
		{name: "continue tokens expired", target: "watches", inject: func(in *injection) error {
			during(&in.apiProxy.expiringTokens, func() {
				in.expireWatches()
				in.waitBriefly()
			})
			return nil
		}},
		{name: "permission withdrawn", target: "role", inject: func(in *injection) error {
			resource := pick(in.random, withdrawable())
			in.logf("forbid %s", resource)
			in.forbidden.Store(true)
			err := in.permit(in.ctx, resource)
			// RBAC is only checked when a watch opens, so the open watches must be ended too.
			in.waitBriefly()
			in.apiProxy.endWatches()
			in.waitRandomly()
			return errors.Join(err, in.permit(in.ctx, ""))
		}},
		{name: "Lease deleted", target: "Lease", inject: func(in *injection) error {
			return testbed.Until(in.ctx, func() error { return unlessNotFound(in.kube.Delete(in.ctx, lease())) })
		}},
	}
}

// failReads lasts long enough for the pool to give up waiting for a kind, which takes 10 s.
func (in *injection) failReads(suffix string) {
	err := pick(in.random, []*apierrors.StatusError{
		apierrors.NewTooManyRequests("storage is (re)initializing", 0), apierrors.NewTimeoutError("the request did not complete", 0), nil,
	})
	in.logf("fail reads of %q with: %v", suffix, err)
	in.apiProxy.failing.Store(&readFailure{suffix: suffix, err: err})
	defer in.apiProxy.failing.Store(nil)
	in.apiProxy.endWatches()
	in.wait(15*time.Second, 18*time.Second)
}

func (in *injection) expireWatches() {
	during(&in.apiProxy.expiringWatches, func() {
		in.apiProxy.endWatches()
		in.waitBriefly()
	})
}
