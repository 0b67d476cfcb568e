package podsecurity

import (
	"cmp"
	"maps"
	"slices"

	"github.com/tidwall/gjson"
	"k8s.io/pod-security-admission/api"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// failedEvaluation stands in for the check of a Pod that could not be evaluated.
const failedEvaluation = "(evaluation failed)"

// Readiness says which level each namespace could enforce. Its JSON is public.
type Readiness struct {
	finding.Coverage
	// Stale means that some Pods may not have been examined, so that each Level is only the most that is possible.
	Stale      bool                 `json:"stale"`
	Namespaces []NamespaceReadiness `json:"namespaces"`
}

// NamespaceReadiness is the Readiness of one namespace.
type NamespaceReadiness struct {
	Name string `json:"name"`
	// Enforced is the value of its enforce label, or empty.
	Enforced string `json:"enforced"`
	// Level is the strictest that all its Pods and Pod templates meet. Next is empty if that is restricted.
	Level string `json:"level"`
	Next  string `json:"next"`
	// Blockers holds the workloads that do not meet Next. It may be cut short, and BlockerCount is its full length.
	Blockers     []Blocker `json:"blockers"`
	BlockerCount int       `json:"blockerCount"`
}

// Blocker is a workload, with the IDs of the checks that it fails.
type Blocker struct {
	finding.Workload
	Checks []string `json:"checks"`
}

// Survey works out a Readiness from the findings of the restricted level, where that has applied in every namespace.
type Survey struct {
	namespaces map[string]*surveyed
}

type surveyed struct {
	enforced string
	// blockers holds, for each level, the failed checks of each workload.
	blockers map[string]map[finding.Workload][]string
}

func (s *Survey) namespace(name string) *surveyed {
	if s.namespaces == nil {
		s.namespaces = map[string]*surveyed{}
	}
	if s.namespaces[name] == nil {
		s.namespaces[name] = &surveyed{blockers: map[string]map[finding.Workload][]string{Baseline: {}, Restricted: {}}}
	}
	return s.namespaces[name]
}

// AddNamespace takes a Namespace, of which only the labels are needed. It may have no body.
func (s *Survey) AddNamespace(namespace object.Raw) {
	n := s.namespace(namespace.Name)
	n.enforced = cmp.Or(gjson.GetBytes(namespace.Body, "metadata.labels."+gjson.Escape(api.EnforceLevelLabel)).Str, n.enforced)
}

// Add ignores the findings of other constraints.
func (s *Survey) Add(f finding.Finding) {
	// A Deployment keeps its earlier templates in ReplicaSets, which create no Pod. Their remaining Pods have their own findings.
	if f.Constraint != (finding.Constraint{Kind: Kind, Name: Restricted}) ||
		(f.Object.Kind == "ReplicaSet" && f.Workload.Kind == "Deployment") {
		return
	}
	level, check := Baseline, failedEvaluation
	if !f.Error {
		level, check = gjson.GetBytes(f.Details, "blocks").Str, gjson.GetBytes(f.Details, "check").Str
	}
	if blockers := s.namespace(f.Object.Namespace).blockers[level]; blockers != nil &&
		!slices.Contains(blockers[f.WorkloadOrSelf()], check) {
		blockers[f.WorkloadOrSelf()] = append(blockers[f.WorkloadOrSelf()], check)
	}
}

// Namespaces returns the result, sorted by name, with at most maxBlockers for each namespace.
func (s *Survey) Namespaces(maxBlockers int) []NamespaceReadiness {
	all := make([]NamespaceReadiness, 0, len(s.namespaces))
	for _, name := range slices.Sorted(maps.Keys(s.namespaces)) {
		n := s.namespaces[name]
		r := NamespaceReadiness{Name: name, Enforced: n.enforced, Level: Restricted, Blockers: []Blocker{}}
		if len(n.blockers[Baseline]) > 0 {
			r.Level, r.Next = Privileged, Baseline
		} else if len(n.blockers[Restricted]) > 0 {
			r.Level, r.Next = Baseline, Restricted
		}
		blockers := n.blockers[r.Next]
		workloads := slices.SortedFunc(maps.Keys(blockers), func(a, b finding.Workload) int {
			return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name))
		})
		r.BlockerCount = len(workloads)
		for _, workload := range workloads[:min(len(workloads), maxBlockers)] {
			r.Blockers = append(r.Blockers, Blocker{workload, slices.Sorted(slices.Values(blockers[workload]))})
		}
		all = append(all, r)
	}
	return all
}
