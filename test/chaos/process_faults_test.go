package chaos

import (
	"errors"
	"slices"
	"syscall"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// blow stops a member, calls meanwhile before it is back, and brings it back.
type blow struct {
	name string
	deal func(s *strike, m *member, meanwhile func()) error
}

func blows() []blow {
	restart := func(s *strike, m *member, meanwhile func()) error {
		s.waitBriefly()
		meanwhile()
		return m.start(s.ctx, s.toss())
	}
	return []blow{
		{"kill -9", func(s *strike, m *member, meanwhile func()) error {
			return errors.Join(m.kill(), restart(s, m, meanwhile))
		}},
		{"SIGTERM", func(s *strike, m *member, meanwhile func()) error {
			return errors.Join(m.terminate(s.ctx), restart(s, m, meanwhile))
		}},
		{"pause", func(s *strike, m *member, meanwhile func()) error {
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
	for _, b := range blows() {
		for role, choose := range map[string]func(*strike) *member{"leader": (*strike).leader, "standby": (*strike).standby, "worker": (*strike).anyWorker} {
			faults = append(faults, fault{name: b.name + " " + role, target: role, inject: func(s *strike) error { return s.hit(choose(s), b, func() {}) }})
		}
		faults = append(faults,
			fault{name: b.name + " worker mid-commit", target: "trap", inject: func(s *strike) error {
				return s.hitSender(b, func(_ *member, c command) bool { return c.isCommit() }, unprovoked)
			}},
			fault{name: b.name + " leader mid-split", target: "trap", inject: func(s *strike) error {
				return s.hitSender(b, func(_ *member, c command) bool { return c.isScript() && c.has(`"unsurveyed":true`) }, s.provokeSplit)
			}})
	}
	return faults
}

func (s *strike) hit(m *member, b blow, meanwhile func()) error {
	m.Lock()
	defer m.Unlock()
	if s.missed = m.id() == ""; s.missed {
		return nil
	}
	s.note("%s %s", b.name, m.id())
	return b.deal(s, m, meanwhile)
}

// hitSender stops a member with a write on its way, which arrives at once or once others have taken over.
func (s *strike) hitSender(b blow, wants func(*member, command) bool, provoke func() error) error {
	caught, err := s.catch(wants, provoke)
	if err != nil || s.missed {
		return err
	}
	if s.random.IntN(4) == 0 {
		caught.deliver()
	}
	return s.hit(caught.from, b, caught.deliver)
}

// provokeSplit has a heavy kind dropped from the plan, and audited again.
func (s *strike) provokeSplit() error {
	err := s.workload.change(s.ctx, s.workload.ballast, absent)
	s.waitBriefly()
	return errors.Join(err, s.workload.change(s.ctx, s.workload.ballast, marked))
}

func lease() *unstructured.Unstructured {
	return parse(`{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {namespace: default, name: shardkeeper}}`)
}

// leader is the holder of the Lease, or either coordinator if that is not known.
func (s *strike) leader() *member {
	resource, err := s.kube.Resource(s.ctx, lease())
	if err != nil {
		return s.coordinators[0]
	}
	if held, err := resource.Get(s.ctx, lease().GetName(), metav1.GetOptions{}); err == nil {
		if holder, _, _ := unstructured.NestedString(held.Object, "spec", "holderIdentity"); holder == s.coordinators[1].id() {
			return s.coordinators[1]
		}
	}
	return s.coordinators[0]
}

func (s *strike) standby() *member { return s.coordinators[1-slices.Index(s.coordinators, s.leader())] }

func (s *strike) anyWorker() *member { return pick(s.random, s.workers[:usualWorkers]) }

func restartAll(s *strike) error {
	members := s.members()
	s.random.Shuffle(len(members), func(i, j int) { members[i], members[j] = members[j], members[i] })
	for _, m := range members {
		err := s.hit(m, blow{"replace", func(s *strike, m *member, _ func()) error {
			return errors.Join(m.terminate(s.ctx), m.start(s.ctx, true))
		}}, nil)
		if err != nil {
			return err
		}
	}
	s.missed = false
	return nil
}

func scaleOutAndIn(s *strike) error {
	for _, size := range []int{1, mostWorkers, 1, usualWorkers} {
		s.note("scale to %d", size)
		for i, m := range s.workers {
			if err := s.setRunning(m, i < size); err != nil {
				return err
			}
		}
		s.waitBriefly()
	}
	return nil
}

func (s *strike) setRunning(m *member, wanted bool) error {
	m.Lock()
	defer m.Unlock()
	switch running := m.id() != ""; {
	case running && !wanted:
		return m.terminate(s.ctx)
	case wanted && !running:
		return m.start(s.ctx, true)
	}
	return nil
}
