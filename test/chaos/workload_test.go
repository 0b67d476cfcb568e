package chaos

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

const (
	teams = 10
	// Anchors are ConfigMaps that never change, so their total must never change either. The first team has enough of
	// them for a list to need a second page.
	anchorsPerTeam, anchorsOfFirstTeam = 3, 120
	anchors                            = anchorsOfFirstTeam + (teams-1)*anchorsPerTeam
	// ballastPerTeam makes ServiceAccounts heavy. Without the ballast, they are few enough to turn light.
	ballastPerTeam = 20
	// maxWidenings is how many versions the template that widens their field mask can have.
	maxWidenings   = 1000
	changeInterval = 50 * time.Millisecond

	// policyKey is the version of the policy ConfigMap, as an OPA shows it.
	policyKey = "policy"
)

// state is what a change makes of a register.
type state int

const (
	absent state = iota
	clean
	marked
)

// register is something in the cluster that is overwritten with numbered versions. It has a finding while it is
// marked, and is in the OPAs unless it is absent. Both show the version's number.
type register struct {
	// finding and inOPA are its keys in observations of the API and of OPAs. Either may be empty.
	finding, inOPA string
	// churn picks a register with a probability in proportion to weight, and then one of its states.
	states []state
	weight int
	write  func(ctx context.Context, number int, s state) error

	next int
}

// workload changes the cluster, and records each change in the histories.
type workload struct {
	kube           *testbed.Kube
	findings, opas *history
	registers      []*register
	// Only faults change widened, which is a template, and burst, which is a ServiceAccount.
	widened, burst *register
}

func parse(format string, args ...any) *unstructured.Unstructured {
	content := manifest.Read("chaos", strings.NewReader("---\n"+fmt.Sprintf(format, args...)))
	if err := content.Err(); err != nil {
		panic(err)
	}
	return content.Objects()[0]
}

func versioned(o *unstructured.Unstructured, number int, s state) *unstructured.Unstructured {
	labels := o.GetLabels()
	if labels == nil {
		labels = map[string]string{}
	}
	labels["version"] = strconv.Itoa(number)
	labels["marked"] = strconv.FormatBool(s == marked)
	o.SetLabels(labels)
	return o
}

func namespace(name string) *unstructured.Unstructured {
	return parse(`{apiVersion: v1, kind: Namespace, metadata: {name: %s}}`, name)
}

func configMap(namespace, name string) *unstructured.Unstructured {
	return parse(`{apiVersion: v1, kind: ConfigMap, metadata: {namespace: %s, name: %s}}`, namespace, name)
}

func ingress(namespace, name, host string) *unstructured.Unstructured {
	return parse(`{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {namespace: %s, name: %s}, spec: {rules: [{host: %s}]}}`,
		namespace, name, host)
}

func team(i int) string { return fmt.Sprintf("team-%d", i%teams) }

// newWorkload fills a cluster with version 0 of every register.
func newWorkload(ctx context.Context, kube *testbed.Kube) (*workload, error) {
	w := &workload{kube: kube, findings: newHistory(), opas: newHistory()}
	var fixtures []json.RawMessage
	fix := func(o *unstructured.Unstructured) {
		encoded, _ := o.MarshalJSON()
		fixtures = append(fixtures, encoded)
	}
	fix(namespace("opa"))
	for i := range guardPolicies {
		fix(guardPolicy(i))
	}
	for i := range teams {
		fix(namespace(team(i)))
		fix(ingress(team(i+1), "fixed", team(i)))
		w.addTeam(i)
	}
	w.widened, w.burst = w.widening(), w.account(team(0), "account-burst")
	w.burst.weight = 0
	w.registers = append(w.registers, w.tenant(), w.account(team(1), "account-0"), w.account(team(2), "account-0"),
		w.burst, w.widened, w.tuned("tuned", "ConfigMap", "anchor-0"),
		w.opaConfigMap(policyKey, "policy: rego", `main.rego: "package chaos\nversion := %d"`),
		w.opaConfigMap("data", "data: opa", `version: "%d"`))
	if err := kube.Load(ctx, append(fixtures, ballast()...)); err != nil {
		return nil, err
	}
	for _, r := range w.registers {
		if err := w.change(ctx, r, marked); err != nil {
			return nil, err
		}
	}
	return w, nil
}

func ballast() (accounts []json.RawMessage) {
	for n := range teams * ballastPerTeam {
		encoded, _ := serviceAccount(team(n), fmt.Sprint("ballast-", n), "ballast").MarshalJSON()
		accounts = append(accounts, encoded)
	}
	return accounts
}

func serviceAccount(namespace, name, role string) *unstructured.Unstructured {
	return parse(`{apiVersion: v1, kind: ServiceAccount, metadata: {namespace: %s, name: %s, labels: {role: %s}}}`, namespace, name, role)
}

// account is an object of a kind that is partitioned, and has no feed. It has an annotation for each version of widened.
func (w *workload) account(namespace, name string) *register {
	annotations := map[string]string{}
	for version := range maxWidenings {
		annotations[fmt.Sprint("v", version)] = ""
	}
	return &register{
		finding: "accounts " + namespace + "/" + name, states: []state{absent, clean, marked, marked}, weight: 20,
		write: w.writing(func(state) *unstructured.Unstructured {
			account := serviceAccount(namespace, name, "account")
			if name == "account-burst" {
				account.SetAnnotations(annotations)
			}
			return account
		}),
	}
}

func (w *workload) addTeam(i int) {
	name := team(i)
	w.registers = append(w.registers, &register{
		finding: "housed " + name + "/anchor-0", inOPA: "namespaces " + name, states: []state{clean, marked}, weight: 4,
		write: w.writing(func(state) *unstructured.Unstructured { return namespace(name) }),
	}, &register{
		finding: "clashing " + team(i+1) + "/fixed", inOPA: "ingresses " + name + "/mover",
		states: []state{absent, clean, marked}, weight: 4,
		write: w.writing(func(s state) *unstructured.Unstructured {
			if s == marked {
				return ingress(name, "mover", name)
			}
			return ingress(name, "mover", "elsewhere")
		}),
	}, w.object("objects", name, "object-0"), w.object("objects", name, "object-1"))
	count := anchorsPerTeam
	if i == 0 {
		count = anchorsOfFirstTeam
	}
	for n := range count {
		anchor := w.object("anchors", name, fmt.Sprintf("anchor-%d", n))
		anchor.weight = 0
		w.registers = append(w.registers, anchor)
	}
}

func (w *workload) object(constraint, namespace, name string) *register {
	key := namespace + "/" + name
	return &register{
		finding: constraint + " " + key, inOPA: "configmaps " + key, states: []state{absent, clean, marked, marked}, weight: 10,
		write: w.writing(func(state) *unstructured.Unstructured { return configMap(namespace, name) }),
	}
}

// tenant is an object whose Namespace comes and goes with it.
func (w *workload) tenant() *register {
	r := w.object("objects", "tenant", "object-0")
	write := r.write
	r.weight = 4
	r.write = func(ctx context.Context, number int, s state) error {
		if s == absent {
			return errors.Join(write(ctx, number, s), w.deleteNamespace(ctx, "tenant"))
		}
		return errors.Join(w.kube.Apply(ctx, namespace("tenant")), write(ctx, number, s))
	}
	return r
}

// deleteNamespace also does the part of the namespace controller, which does not run here.
func (w *workload) deleteNamespace(ctx context.Context, name string) error {
	resource, err := w.kube.Resource(ctx, namespace(name))
	if err == nil {
		err = w.kube.Delete(ctx, namespace(name))
	}
	var dying *unstructured.Unstructured
	if err == nil {
		dying, err = resource.Get(ctx, name, metav1.GetOptions{})
	}
	if err == nil {
		unstructured.RemoveNestedField(dying.Object, "spec")
		_, err = resource.Update(ctx, dying, metav1.UpdateOptions{}, "finalize")
	}
	return unlessNotFound(err)
}

// tuned is a constraint that finds one object.
func (w *workload) tuned(name, kind, object string) *register {
	return &register{
		finding: name + " " + team(0) + "/" + object, states: []state{absent, marked, marked}, weight: 3,
		write: func(ctx context.Context, number int, s state) error {
			return w.put(ctx, parse(`{apiVersion: constraints.gatekeeper.sh/v1beta1, kind: Tuned, metadata: {name: %s},
				spec: {parameters: {version: "%d"}, match: {kinds: [{apiGroups: [""], kinds: [%s]}], namespaces: [%s], name: %s}}}`,
				name, number, kind, team(0), object), s)
		},
	}
}

// widening is a template of which each version reads another annotation. It has a finding only if the field mask has that one.
func (w *workload) widening() *register {
	return &register{
		finding: "widened " + team(0) + "/account-burst",
		write: func(ctx context.Context, number int, s state) error {
			const rego = "package widened\nviolation[{\"msg\": \"%[1]d\"}] { input.review.object.metadata.annotations.v%[1]d }"
			return w.put(ctx, parse(`{apiVersion: templates.gatekeeper.sh/v1, kind: ConstraintTemplate, metadata: {name: widened},
				spec: {crd: {spec: {names: {kind: Widened}}}, targets: [{target: admission.k8s.gatekeeper.sh, rego: %q}]}}`,
				fmt.Sprintf(rego, number)), s)
		},
	}
}

func (w *workload) opaConfigMap(name, label, data string) *register {
	return &register{
		inOPA: name, states: []state{absent, marked, marked, marked}, weight: 4,
		write: func(ctx context.Context, number int, s state) error {
			return w.put(ctx,
				parse(`{apiVersion: v1, kind: ConfigMap, metadata: {namespace: opa, name: %s, labels: {openpolicyagent.org/%s}},
					data: {%s}}`,
					name, label, fmt.Sprintf(data, number)), s)
		},
	}
}

func (w *workload) writing(build func(state) *unstructured.Unstructured) func(context.Context, int, state) error {
	return func(ctx context.Context, number int, s state) error {
		return w.put(ctx, versioned(build(s), number, s), s)
	}
}

func (w *workload) put(ctx context.Context, o *unstructured.Unstructured, s state) error {
	if s == absent {
		return unlessNotFound(w.kube.Delete(ctx, o))
	}
	return w.kube.Apply(ctx, o)
}

func unlessNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// change writes the next version of a register, and retries while the API server is down. Calls for one register must not overlap.
func (w *workload) change(ctx context.Context, r *register, s state) error {
	inHistories := func(do func(h *history, key string, shown bool)) {
		if r.finding != "" {
			do(w.findings, r.finding, s == marked)
		}
		if r.inOPA != "" {
			do(w.opas, r.inOPA, s != absent)
		}
	}
	inHistories(func(h *history, key string, shown bool) { h.begin(key, shown, time.Now()) })
	if err := testbed.Until(ctx, func() error { return r.write(ctx, r.next, s) }); err != nil {
		return err
	}
	inHistories(func(h *history, key string, _ bool) { h.finish(key, time.Now()) })
	r.next++
	return nil
}

// churn makes random changes until stop is closed. It gradually stops changing some registers, so that a later
// write does not always hide one that the pool has lost.
func (w *workload) churn(ctx context.Context, random *rand.Rand, stop <-chan struct{}) error {
	var weighted []*register
	for _, r := range w.registers {
		weighted = append(weighted, slices.Repeat([]*register{r}, r.weight)...)
	}
	for fewest := len(weighted) / 3; loop.Sleep(ctx, changeInterval); {
		select {
		case <-stop:
			return nil
		default:
		}
		r := pick(random, weighted)
		if err := w.change(ctx, r, pick(random, r.states)); err != nil {
			return err
		}
		if len(weighted) > fewest && random.IntN(5) == 0 {
			weighted = slices.DeleteFunc(weighted, func(other *register) bool { return other == r })
		}
	}
	return ctx.Err()
}

func pick[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }
