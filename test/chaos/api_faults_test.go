package chaos

import (
	"errors"

	"github.com/shardkeeper/shardkeeper/test/testbed"
)

func apiFaults() []fault {
	const server = "API server"
	return []fault{
		{name: "API server restarted", target: server, slow: true, inject: func(s *injection) error { return s.kube.Restart(s.ctx) }},
		{name: "API server away for two Leases", target: server, slow: true, inject: func(s *injection) error {
			s.kube.Server.Kill()
			s.wait(2*leaseDuration, 5*leaseDuration/2)
			return s.kube.Restart(s.ctx)
		}},
		{name: "API server answering 429", target: server, inject: func(s *injection) error {
			during(&s.apiProxy.throttling, func() {
				if s.coinFlip() {
					s.apiProxy.endWatches()
				}
				s.waitRandomly()
			})
			return nil
		}},
		{name: "watches expired", target: "watches", inject: func(s *injection) error {
			s.expireWatches()
			return nil
		}},
		{name: "continue tokens expired", target: "watches", inject: func(s *injection) error {
			during(&s.apiProxy.expiringTokens, func() {
				s.expireWatches()
				s.waitBriefly()
			})
			return nil
		}},
		{name: "permission withdrawn", target: "role", inject: func(s *injection) error {
			resource := pick(s.random, withdrawable())
			s.logf("forbid %s", resource)
			s.forbidden.Store(true)
			err := s.permit(s.ctx, resource)
			// An open watch outlives its permission.
			s.waitBriefly()
			s.apiProxy.endWatches()
			s.waitRandomly()
			return errors.Join(err, s.permit(s.ctx, ""))
		}},
		{name: "Lease deleted", target: "Lease", inject: func(s *injection) error {
			return testbed.Until(s.ctx, func() error { return unlessNotFound(s.kube.Delete(s.ctx, lease())) })
		}},
	}
}

func (i *injection) expireWatches() {
	during(&i.apiProxy.expiringWatches, func() {
		i.apiProxy.endWatches()
		i.waitBriefly()
	})
}
