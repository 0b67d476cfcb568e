package chaos

import (
	"syscall"
	"time"
)

func opaFaults() []fault {
	faults := []fault{
		{name: "pushed OPA answering 500", target: "front", inject: func(s *injection) error {
			during(&s.opaProxy.failing, s.waitBriefly)
			return nil
		}},
		{name: "writes to OPA delivered late", target: "front", inject: func(s *injection) error {
			for range 3 {
				select {
				case deliver := <-s.opaProxy.withheld:
					s.waitBriefly()
					deliver()
				case <-time.After(interceptTimeout):
					s.missed = true
					return nil
				}
			}
			return nil
		}},
	}
	for i, name := range []string{pushedOPA, deltaOPA, snapshotOPA} {
		faults = append(faults,
			fault{name: name + " restarted", target: name, inject: func(s *injection) error { return s.opas[i].restart(s.ctx) }},
			fault{name: name + " hanging", target: name, inject: func(s *injection) error {
				s.opas[i].Signal(syscall.SIGSTOP)
				defer s.opas[i].Signal(syscall.SIGCONT)
				s.waitRandomly()
				return nil
			}})
	}
	return faults
}
