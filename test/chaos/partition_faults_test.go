package chaos

import (
	"errors"
	"syscall"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shardkeeper/shardkeeper/test/testbed"
)

// changesInABurst is how often an object changes while its partition's evaluator is paused.
const changesInABurst = 30

func partitionFaults() []fault {
	faults := []fault{
		{name: "field mask widened", target: "field mask", inject: (*injection).widenMask},
		{name: "kind turned light and heavy", target: "ballast", slow: true, inject: turnLightAndHeavy},
		{name: "partition's log compacted under its evaluator", target: "worker", inject: compactLog},
	}
	for _, b := range disruptions() {
		faults = append(faults,
			fault{name: b.name + " reader mid-commit", target: "reader", inject: func(in *injection) error {
				return in.disruptSender(b, func(_ *member, c command) bool { return c.isPartitionCommit("account-0") }, noTrigger)
			}},
			// The ballast never changes, so only a list commits it.
			fault{name: b.name + " reader mid-list", target: "field mask", inject: func(in *injection) error {
				listing := func(_ *member, c command) bool { return c.isPartitionCommit("team-9\x00ballast-") }
				return in.disruptSender(b, listing, in.widenMask)
			}},
			fault{name: b.name + " evaluator mid-read", target: "evaluator", inject: func(in *injection) error {
				return in.disruptSender(b, func(_ *member, c command) bool { return c.isPartitionRead() }, noTrigger)
			}},
			fault{name: b.name + " leader mid-partitioning", target: "field mask", inject: func(in *injection) error {
				partitioning := func(_ *member, c command) bool { return c.isScript() && c.has(`"partitions":"pending"`) }
				return in.disruptSender(b, partitioning, in.widenMask)
			}})
	}
	return faults
}

func (in *injection) widenMask() error {
	return in.workload.change(in.ctx, in.workload.widened, marked)
}

// turnLightAndHeavy deletes the ballast, and creates it again.
func turnLightAndHeavy(in *injection) error {
	for i := range teams {
		err := testbed.Until(in.ctx, func() error {
			accounts, err := in.kube.Resource(in.ctx, serviceAccount(team(i), "any", "any"))
			if err != nil {
				return err
			}
			return accounts.DeleteCollection(in.ctx, metav1.DeleteOptions{}, metav1.ListOptions{LabelSelector: "role=ballast"})
		})
		if err != nil {
			return err
		}
	}
	in.waitRandomly()
	for _, account := range ballast() {
		err := testbed.Until(in.ctx, func() error {
			o := parse("%s", account)
			accounts, err := in.kube.Resource(in.ctx, o)
			if err == nil {
				_, err = accounts.Create(in.ctx, o, metav1.CreateOptions{})
			}
			if apierrors.IsAlreadyExists(err) {
				return nil
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// compactLog pauses a worker, usually for too short a time to lose its shards, while an object changes many times.
// Each change replaces the object's entry in the log, so its evaluator finds none of the entries that it has missed.
func compactLog(in *injection) error {
	return in.disrupt(in.anyWorker(), disruption{"pause briefly", func(in *injection, m *member, _ func()) (err error) {
		m.signal(syscall.SIGSTOP)
		defer m.signal(syscall.SIGCONT)
		for range changesInABurst {
			err = errors.Join(err, in.workload.change(in.ctx, in.workload.burst, pick(in.random, []state{clean, marked})))
		}
		return err
	}}, nil)
}
