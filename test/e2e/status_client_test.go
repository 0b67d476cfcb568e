package e2e

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/shardkeeper/shardkeeper/test/testbed"
)

// policyStatus is the status of a constraint or a template.
type policyStatus struct {
	TotalViolations *int
	AuditTimestamp  string
	AuditGaps       []string
	Violations      []statusViolation
	Created         bool
	ByPod           []struct {
		ID                 string
		ObservedGeneration int
		Enforced           bool
		Errors             []struct{ Message string }
	}
}

type statusViolation struct {
	Group, Version, Kind, Namespace, Name, Message, EnforcementAction string
	EnforcementActions                                                []string `json:",omitempty"`
}

// String is like "2: shop/b shop/a", with "?" for no total, and " (gap)" added if there is one.
func (p policyStatus) String() string {
	text := "?:"
	if p.TotalViolations != nil {
		text = fmt.Sprintf("%d:", *p.TotalViolations)
	}
	for _, v := range p.Violations {
		text += " " + strings.TrimPrefix(v.Namespace+"/"+v.Name, "/")
	}
	if len(p.AuditGaps) > 0 {
		text += " (gap)"
	}
	return text
}

func withStatus(crd string) string {
	return strings.Replace(crd, "served: true,", "served: true, subresources: {status: {}},", 1)
}

// objectClient reads and patches one object.
type objectClient struct {
	env      *environment
	resource dynamic.ResourceInterface
	name     string
}

func (e *environment) client(sample string) objectClient {
	o := e.parse(sample)[0]
	resource, err := e.kube.Resource(e.t.Context(), o)
	require.NoError(e.t, err)
	return objectClient{env: e, resource: resource, name: o.GetName()}
}

func convert[To any](from json.Marshaler) (to To, err error) {
	encoded, err := from.MarshalJSON()
	if err == nil {
		err = json.Unmarshal(encoded, &to)
	}
	return to, err
}

// listAll returns all objects of a sample's kind: in its namespace, if it has one.
func listAll[Item any](env *environment, sample string) []Item {
	list, err := env.client(sample).resource.List(env.t.Context(), metav1.ListOptions{})
	require.NoError(env.t, err)
	decoded, err := convert[struct{ Items []Item }](list)
	require.NoError(env.t, err)
	return decoded.Items
}

func (c objectClient) status() (policyStatus, error) {
	o, err := c.resource.Get(c.env.t.Context(), c.name, metav1.GetOptions{})
	if err != nil {
		return policyStatus{}, err
	}
	decoded, err := convert[struct{ Status policyStatus }](o)
	return decoded.Status, err
}

func (c objectClient) await(holds func(policyStatus) bool) (status policyStatus) {
	c.env.t.Helper()
	testbed.Eventually(c.env.t, func() (err error) {
		if status, err = c.status(); err == nil && !holds(status) {
			text, _ := json.Marshal(status)
			err = fmt.Errorf("the status of %s is %.2000s", c.name, text)
		}
		return err
	})
	return status
}

func (c objectClient) expect(want string) policyStatus {
	c.env.t.Helper()
	return c.await(func(status policyStatus) bool { return status.String() == want })
}

// watch records the total and the violations. It ignores gaps, since on a slow machine a handover may last long
// enough to be reported as one.
func (c objectClient) watch() func() []string {
	return watch(c.env.t, func() string {
		status, _ := c.status()
		return strings.TrimSuffix(status.String(), " (gap)")
	})
}

// awaitNextTimestamp waits until auditTimestamp changes.
func (c objectClient) awaitNextTimestamp() policyStatus {
	c.env.t.Helper()
	last := c.await(func(policyStatus) bool { return true })
	return c.await(func(status policyStatus) bool { return status.AuditTimestamp != last.AuditTimestamp })
}

func (c objectClient) patchAs(manager, patch string, subresource ...string) {
	c.env.t.Helper()
	_, err := c.resource.Patch(c.env.t.Context(), c.name, types.MergePatchType, []byte(patch),
		metav1.PatchOptions{FieldManager: manager}, subresource...)
	require.NoError(c.env.t, err)
}

// writes counts the requests on a resource that have changed something.
func (e *environment) writes(resource string) (count int) {
	for _, verb := range []string{"create", "patch", "update", "delete"} {
		for _, request := range e.requests(verb, resource) {
			if request.ResponseStatus.Code < 300 && !strings.Contains(request.URI, "dryRun") {
				count++
			}
		}
	}
	return count
}

// loggedViolations returns the processes' violation_audited log lines, as summarize writes findings.
func loggedViolations(members ...*member) (lines []string) {
	line := regexp.MustCompile(`constraint_name=(\S+) .*event_type=violation_audited .*resource_namespace=(\S+) resource_name=(\S+)`)
	for _, m := range members {
		for _, found := range line.FindAllStringSubmatch(m.Log(), -1) {
			lines = append(lines, found[1]+" "+found[2]+"/"+found[3])
		}
	}
	return lines
}
