package chaos

import (
	"errors"
	"slices"
	"syscall"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// disruption is a way to stop a member. apply stops it, calls meanwhile, and then starts or resumes it.
type disruption struct {
	name  string
	apply func(in *injection, m *member, meanwhile func()) error
}

func disruptions() []disruption {
	restart := func(in *injection, m *member, meanwhile func()) error {
		in.waitBriefly()
		meanwhile()
		return m.start(in.ctx, in.coinFlip())
	}
	return []disruption{
		{"kill -9", func(in *injection, m *member, meanwhile func()) error {
			return errors.Join(m.kill(), restart(in, m, meanwhile))
		}},
		{"SIGTERM", func(in *injection, m *member, meanwhile func()) error {
			return errors.Join(m.terminate(in.ctx), restart(in, m, meanwhile))
		}},
		{"pause", func(in *injection, m *member, meanwhile func()) error {
			m.signal(syscall.SIGSTOP)
			defer m.signal(syscall.SIGCONT)
			in.outlastLease()
			meanwhile()
			return nil
		}},
	}
}

func processFaults() []fault {
	faults := []fault{
		{name: "rolling restart", target: "fleet", inject: restartAll},
		{name: "scale 1 to 8 to 1", target: "fleet", slow: true, inject: scaleOutAndIn},
	}
	for _, b := range disruptions() {
		for role, choose := range map[string]func(*injection) *member{
			"leader": (*injection).leader, "standby": (*injection).standby, "worker": (*injection).anyWorker,
		} {
			faults = append(faults, fault{name: b.name + " " + role, target: role, inject: func(in *injection) error {
				return in.disrupt(choose(in), b, func() {})
			}})
		}
		faults = append(faults,
			fault{name: b.name + " worker mid-commit", target: "interceptor", inject: func(in *injection) error {
				return in.disruptSender(b, func(_ *member, c command) bool { return c.isCommit() }, noTrigger)
			}})
	}
	return faults
}

func (in *injection) disrupt(m *member, how disruption, meanwhile func()) error {
	m.Lock()
	defer m.Unlock()
	if in.missed = m.id() == ""; in.missed {
		return nil
	}
	in.logf("%s %s", how.name, m.id())
	return how.apply(in, m, meanwhile)
}

// disruptSender stops a member while one of its writes is in flight. The write reaches Redis after others have
// taken over, and sometimes also at once.
func (in *injection) disruptSender(how disruption, wants func(*member, command) bool, trigger func() error) error {
	caught, err := in.intercept(wants, trigger)
	if err != nil || in.missed {
		return err
	}
	if in.random.IntN(4) == 0 {
		caught.deliver()
	}
	return in.disrupt(caught.from, how, caught.deliver)
}

func lease() *unstructured.Unstructured {
	return parse(`{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {namespace: default, name: shardkeeper}}`)
}

// leader is the holder of the Lease, or either coordinator if that is not known.
func (in *injection) leader() *member {
	resource, err := in.kube.Resource(in.ctx, lease())
	if err != nil {
		return in.coordinators[0]
	}
	if held, err := resource.Get(in.ctx, lease().GetName(), metav1.GetOptions{}); err == nil {
		if holder, _, _ := unstructured.NestedString(held.Object, "spec", "holderIdentity"); holder == in.coordinators[1].id() {
			return in.coordinators[1]
		}
	}
	return in.coordinators[0]
}

func (in *injection) standby() *member {
	return in.coordinators[1-slices.Index(in.coordinators, in.leader())]
}

func (in *injection) anyWorker() *member { return pick(in.random, in.workers[:defaultWorkers]) }

func restartAll(in *injection) error {
	members := in.members()
	in.random.Shuffle(len(members), func(i, j int) { members[i], members[j] = members[j], members[i] })
	for _, m := range members {
		err := in.disrupt(m, disruption{"replace", func(in *injection, m *member, _ func()) error {
			return errors.Join(m.terminate(in.ctx), m.start(in.ctx, true))
		}}, nil)
		if err != nil {
			return err
		}
	}
	in.missed = false
	return nil
}

func scaleOutAndIn(in *injection) error {
	for _, size := range []int{1, maxWorkers, 1, defaultWorkers} {
		in.logf("scale to %d", size)
		for i, m := range in.workers {
			if err := in.setRunning(m, i < size); err != nil {
				return err
			}
		}
		in.waitBriefly()
	}
	return nil
}

func (in *injection) setRunning(m *member, wanted bool) error {
	m.Lock()
	defer m.Unlock()
	switch running := m.id() != ""; {
	case running && !wanted:
		return m.terminate(in.ctx)
	case wanted && !running:
		return m.start(in.ctx, true)
	}
	return nil
}
