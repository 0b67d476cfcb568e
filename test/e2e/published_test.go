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

// policyStatus is that of a constraint or a template.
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

// handle reaches one object.
type handle struct {
	s        *stage
	resource dynamic.ResourceInterface
	name     string
}

func (s *stage) handle(sample string) handle {
	o := s.parse(sample)[0]
	resource, err := s.kube.Resource(s.t.Context(), o)
	require.NoError(s.t, err)
	return handle{s: s, resource: resource, name: o.GetName()}
}

func recode[To any](from json.Marshaler) (to To, err error) {
	encoded, err := from.MarshalJSON()
	if err == nil {
		err = json.Unmarshal(encoded, &to)
	}
	return to, err
}

// listed returns all objects of a sample's kind: in its namespace, if it has one.
func listed[Item any](s *stage, sample string) []Item {
	list, err := s.handle(sample).resource.List(s.t.Context(), metav1.ListOptions{})
	require.NoError(s.t, err)
	decoded, err := recode[struct{ Items []Item }](list)
	require.NoError(s.t, err)
	return decoded.Items
}

func (h handle) status() (policyStatus, error) {
	o, err := h.resource.Get(h.s.t.Context(), h.name, metav1.GetOptions{})
	if err != nil {
		return policyStatus{}, err
	}
	decoded, err := recode[struct{ Status policyStatus }](o)
	return decoded.Status, err
}

func (h handle) await(holds func(policyStatus) bool) (status policyStatus) {
	h.s.t.Helper()
	testbed.Eventually(h.s.t, func() (err error) {
		if status, err = h.status(); err == nil && !holds(status) {
			text, _ := json.Marshal(status)
			err = fmt.Errorf("the status of %s is %.2000s", h.name, text)
		}
		return err
	})
	return status
}

func (h handle) expect(want string) policyStatus {
	h.s.t.Helper()
	return h.await(func(status policyStatus) bool { return status.String() == want })
}

// watch is for the totals and violations. A slow machine may let a handover last long enough to be named as a gap.
func (h handle) watch() func() []string {
	return watch(h.s.t, func() string {
		status, _ := h.status()
		return strings.TrimSuffix(status.String(), " (gap)")
	})
}

// awaitStamp waits for the next timestamp.
func (h handle) awaitStamp() policyStatus {
	h.s.t.Helper()
	last := h.await(func(policyStatus) bool { return true })
	return h.await(func(status policyStatus) bool { return status.AuditTimestamp != last.AuditTimestamp })
}

func (h handle) patchAs(manager, patch string, subresource ...string) {
	h.s.t.Helper()
	_, err := h.resource.Patch(h.s.t.Context(), h.name, types.MergePatchType, []byte(patch), metav1.PatchOptions{FieldManager: manager}, subresource...)
	require.NoError(h.s.t, err)
}

// writes counts the requests on a resource that have changed something.
func (s *stage) writes(resource string) (count int) {
	for _, verb := range []string{"create", "patch", "update", "delete"} {
		for _, request := range s.requests(verb, resource) {
			if request.ResponseStatus.Code < 300 && !strings.Contains(request.URI, "dryRun") {
				count++
			}
		}
	}
	return count
}

// announced returns the violation_audited lines of processes, as brief spells findings.
func announced(members ...*member) (lines []string) {
	line := regexp.MustCompile(`constraint_name=(\S+) .*event_type=violation_audited .*resource_namespace=(\S+) resource_name=(\S+)`)
	for _, m := range members {
		for _, found := range line.FindAllStringSubmatch(m.Log(), -1) {
			lines = append(lines, found[1]+" "+found[2]+"/"+found[3])
		}
	}
	return lines
}
