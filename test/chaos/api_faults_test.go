package chaos

import (
	"errors"

	"github.com/shardkeeper/shardkeeper/test/testbed"
)

func apiFaults() []fault {
	const server = "API server"
	return []fault{
		{name: "API server restarted", target: server, slow: true, inject: func(s *strike) error { return s.kube.Restart(s.ctx) }},
		{name: "API server away for two Leases", target: server, slow: true, inject: func(s *strike) error {
			s.kube.Server.Kill()
			s.wait(2*leaseDuration, 5*leaseDuration/2)
			return s.kube.Restart(s.ctx)
		}},
		{name: "API server answering 429", target: server, inject: func(s *strike) error {
			during(&s.gateway.throttling, func() {
				if s.toss() {
					s.gateway.endWatches()
				}
				s.waitAnyTime()
			})
			return nil
		}},
		{name: "watches expired", target: "watches", inject: func(s *strike) error {
			s.expireWatches()
			return nil
		}},
		{name: "continue tokens expired", target: "watches", inject: func(s *strike) error {
			during(&s.gateway.expiringTokens, func() {
				s.expireWatches()
				s.waitBriefly()
			})
			return nil
		}},
		{name: "permission withdrawn", target: "role", inject: func(s *strike) error {
			resource := pick(s.random, withdrawable())
			s.note("forbid %s", resource)
			s.forbidden.Store(true)
			err := s.permit(s.ctx, resource)
			// An open watch outlives its permission.
			s.waitBriefly()
			s.gateway.endWatches()
			s.waitAnyTime()
			return errors.Join(err, s.permit(s.ctx, ""))
		}},
		{name: "Lease deleted", target: "Lease", inject: func(s *strike) error {
			return testbed.Until(s.ctx, func() error { return unlessNotFound(s.kube.Delete(s.ctx, lease())) })
		}},
	}
}

func (s *strike) expireWatches() {
	during(&s.gateway.expiringWatches, func() {
		s.gateway.endWatches()
		s.waitBriefly()
	})
}
