package chaos

import (
	"errors"
	"fmt"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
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
		{name: "policy that OPA refuses in a bundle", target: "refused policy", inject: injectRefusedPolicy},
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

// injectRefusedPolicy adds a policy whose package another bundle owns, or that cannot be a bundle's root. While it exists, a later
// policy must still arrive. Other faults may have the API server down, so each write is repeated until it succeeds.
func injectRefusedPolicy(in *injection) error {
	policy := func(name, text string) *unstructured.Unstructured {
		return parse(`{apiVersion: v1, kind: ConfigMap, metadata: {namespace: opa, name: %s, labels: {openpolicyagent.org/policy: rego}},
			data: {main.rego: %q}}`, name, text)
	}
	number := 1 + in.random.IntN(1<<30)
	refused := policy("refused", pick(in.random, []string{"package theirs", "package theirs.sub", `package teams["example.com/blue"]`}))
	later := policy("later", fmt.Sprint("package later\nnumber := ", number))
	write := func(s state) error {
		return await(in.ctx, func() error {
			return errors.Join(in.workload.put(in.ctx, refused, s), in.workload.put(in.ctx, later, s))
		})
	}
	awaitNumber := func(want int) error {
		return await(in.ctx, func() (err error) {
			for _, o := range in.opas {
				var got int
				if o.name != deltaOPA {
					err = errors.Join(err, o.Query("data.later.number", &got), compare("the later policy in the "+o.name, want, got))
				}
			}
			return err
		})
	}
	return errors.Join(write(clean), awaitNumber(number), write(absent), awaitNumber(0))
}
