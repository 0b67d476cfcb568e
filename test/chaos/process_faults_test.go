package chaos

import (
	"errors"
	"slices"
	"syscall"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// disruption stops a member, calls meanwhile before it is back, and brings it back.
type disruption struct {
	name  string
	apply func(s *injection, m *member, meanwhile func()) error
}

func disruptions() []disruption {
	restart := func(s *injection, m *member, meanwhile func()) error {
		s.waitBriefly()
		meanwhile()
		return m.start(s.ctx, s.coinFlip())
	}
	return []disruption{
		{"kill -9", func(s *injection, m *member, meanwhile func()) error {
			return errors.Join(m.kill(), restart(s, m, meanwhile))
		}},
		{"SIGTERM", func(s *injection, m *member, meanwhile func()) error {
			return errors.Join(m.terminate(s.ctx), restart(s, m, meanwhile))
		}},
		{"pause", func(s *injection, m *member, meanwhile func()) error {
			m.signal(syscall.SIGSTOP)
			defer m.signal(syscall.SIGCONT)
			s.outlastLease()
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
		for role, choose := range map[string]func(*injection) *member{"leader": (*injection).leader, "standby": (*injection).standby, "worker": (*injection).anyWorker} {
			faults = append(faults, fault{name: b.name + " " + role, target: role, inject: func(s *injection) error { return s.disrupt(choose(s), b, func() {}) }})
		}
		faults = append(faults,
			fault{name: b.name + " worker mid-commit", target: "trap", inject: func(s *injection) error {
				return s.disruptSender(b, func(_ *member, c command) bool { return c.isCommit() }, noTrigger)
			}},
			fault{name: b.name + " leader mid-split", target: "trap", inject: func(s *injection) error {
				return s.disruptSender(b, func(_ *member, c command) bool { return c.isScript() && c.has(`"unsurveyed":true`) }, s.triggerSplit)
			}})
	}
	return faults
}

func (i *injection) disrupt(m *member, b disruption, meanwhile func()) error {
	m.Lock()
	defer m.Unlock()
	if i.missed = m.id() == ""; i.missed {
		return nil
	}
	i.logf("%s %s", b.name, m.id())
	return b.apply(i, m, meanwhile)
}

// disruptSender stops a member with a write on its way, which arrives at once or once others have taken over.
func (i *injection) disruptSender(b disruption, wants func(*member, command) bool, trigger func() error) error {
	caught, err := i.intercept(wants, trigger)
	if err != nil || i.missed {
		return err
	}
	if i.random.IntN(4) == 0 {
		caught.deliver()
	}
	return i.disrupt(caught.from, b, caught.deliver)
}

// triggerSplit has a heavy kind dropped from the plan, and audited again.
func (i *injection) triggerSplit() error {
	err := i.workload.change(i.ctx, i.workload.ballast, absent)
	i.waitBriefly()
	return errors.Join(err, i.workload.change(i.ctx, i.workload.ballast, marked))
}

func lease() *unstructured.Unstructured {
	return parse(`{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {namespace: default, name: shardkeeper}}`)
}

// leader is the holder of the Lease, or either coordinator if that is not known.
func (i *injection) leader() *member {
	resource, err := i.kube.Resource(i.ctx, lease())
	if err != nil {
		return i.coordinators[0]
	}
	if held, err := resource.Get(i.ctx, lease().GetName(), metav1.GetOptions{}); err == nil {
		if holder, _, _ := unstructured.NestedString(held.Object, "spec", "holderIdentity"); holder == i.coordinators[1].id() {
			return i.coordinators[1]
		}
	}
	return i.coordinators[0]
}

func (i *injection) standby() *member {
	return i.coordinators[1-slices.Index(i.coordinators, i.leader())]
}

func (i *injection) anyWorker() *member { return pick(i.random, i.workers[:defaultWorkers]) }

func restartAll(s *injection) error {
	members := s.members()
	s.random.Shuffle(len(members), func(i, j int) { members[i], members[j] = members[j], members[i] })
	for _, m := range members {
		err := s.disrupt(m, disruption{"replace", func(s *injection, m *member, _ func()) error {
			return errors.Join(m.terminate(s.ctx), m.start(s.ctx, true))
		}}, nil)
		if err != nil {
			return err
		}
	}
	s.missed = false
	return nil
}

func scaleOutAndIn(s *injection) error {
	for _, size := range []int{1, maxWorkers, 1, defaultWorkers} {
		s.logf("scale to %d", size)
		for i, m := range s.workers {
			if err := s.setRunning(m, i < size); err != nil {
				return err
			}
		}
		s.waitBriefly()
	}
	return nil
}

func (i *injection) setRunning(m *member, wanted bool) error {
	m.Lock()
	defer m.Unlock()
	switch running := m.id() != ""; {
	case running && !wanted:
		return m.terminate(i.ctx)
	case wanted && !running:
		return m.start(i.ctx, true)
	}
	return nil
}
