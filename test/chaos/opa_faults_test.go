package chaos

import (
	"syscall"
	"time"
)

func opaFaults() []fault {
	faults := []fault{
		{name: "pushed OPA answering 500", target: "OPA proxy", inject: func(in *injection) error {
			during(&in.opaProxy.failing, in.waitBriefly)
			return nil
		}},
		{name: "writes to OPA delivered late", target: "OPA proxy", inject: func(in *injection) error {
			for range 3 {
				select {
				case deliver := <-in.opaProxy.withheld:
					in.waitBriefly()
					deliver()
				case <-time.After(interceptTimeout):
					in.missed = true
					return nil
				}
			}
			return nil
		}},
	}
	for i, name := range []string{pushedOPA, deltaOPA, snapshotOPA} {
		faults = append(faults,
			fault{name: name + " restarted", target: name, inject: func(in *injection) error { return in.opas[i].restart(in.ctx) }},
			fault{name: name + " hanging", target: name, inject: func(in *injection) error {
				in.opas[i].Signal(syscall.SIGSTOP)
				defer in.opas[i].Signal(syscall.SIGCONT)
				in.waitRandomly()
				return nil
			}})
	}
	return faults
}
