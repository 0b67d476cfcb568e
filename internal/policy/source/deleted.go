package source

import (
	"slices"
	"strings"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

// withoutDeleted drops the policies that have been deleted but are held by finalizers, and returns a note for each.
// Gatekeeper stops using a policy of any kind as soon as it has a deletionTimestamp.
func withoutDeleted(lists []kindList) (kept []kindList, notes []finding.Problem) {
	for _, list := range lists {
		list.objects = slices.DeleteFunc(slices.Clone(list.objects), func(o policyObject) bool {
			if o.Deleting {
				notes = append(notes, finding.Note(finding.PolicyIgnored, policy.SubjectOf(o.document),
					"it has been deleted, and so is not used; these finalizers hold it: %s", strings.Join(o.finalizers, ", ")))
			}
			return o.Deleting
		})
		kept = append(kept, list)
	}
	// A Config can be in two lists.
	return kept, finding.SortProblems(notes)
}
