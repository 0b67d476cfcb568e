package policy

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

type scopedAction struct {
	Action string `json:"action"`
	Points []struct {
		Name string `json:"name"`
	} `json:"enforcementPoints"`
}

// action is what a constraint's findings call for at one enforcement point.
type action struct {
	name   string
	scoped []string
}

func (a action) applies() bool { return a.name != finding.Scoped || len(a.scoped) > 0 }

func newAction(name string, scoped []scopedAction, point string) (action, error) {
	if name == "" {
		name = finding.Deny
	}
	if err := oneOf("spec.enforcementAction", name, finding.Actions()...); err != nil || name != finding.Scoped {
		return action{name: name}, err
	}
	if len(scoped) == 0 {
		return action{}, errors.New("spec.scopedEnforcementActions is required when spec.enforcementAction is scoped")
	}
	var actions []string
	for i, entry := range scoped {
		path := fmt.Sprintf("spec.scopedEnforcementActions[%d]", i)
		if err := oneOf(path+".action", entry.Action, finding.Deny, finding.DryRun, finding.Warn); err != nil {
			return action{}, err
		}
		if len(entry.Points) == 0 {
			return action{}, fmt.Errorf("%s.enforcementPoints is empty", path)
		}
		for _, named := range entry.Points {
			err := oneOf(path+".enforcementPoints", named.Name, AuditPoint, GatorPoint, "validation.gatekeeper.sh", "vap.k8s.io", "*")
			if err != nil {
				return action{}, err
			}
			if named.Name == point || named.Name == "*" {
				actions = append(actions, entry.Action)
			}
		}
	}
	slices.Sort(actions)
	return action{name: name, scoped: slices.Compact(actions)}, nil
}

func oneOf(field, value string, allowed ...string) error {
	if slices.Contains(allowed, value) {
		return nil
	}
	return fmt.Errorf("%s is %q, but must be one of %s", field, value, strings.Join(allowed, ", "))
}
