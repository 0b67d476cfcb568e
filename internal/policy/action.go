package policy

import (
	"errors"
	"fmt"
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/policy/strict"
)

type scopedAction struct {
	Action string `json:"action"`
	Points []struct {
		Name string `json:"name"`
	} `json:"enforcementPoints"`
}

// action is a constraint's enforcement action at one enforcement point.
type action struct {
	name string
	// scoped holds the actions for that point, if name is finding.Scoped.
	scoped []string
}

func (a action) applies() bool { return a.name != finding.Scoped || len(a.scoped) > 0 }

func newAction(name string, scoped []scopedAction, point string) (action, error) {
	if name == "" {
		name = finding.Deny
	}
	if err := strict.OneOf("spec.enforcementAction", name, finding.Actions()...); err != nil || name != finding.Scoped {
		return action{name: name}, err
	}
	if len(scoped) == 0 {
		return action{}, errors.New("spec.scopedEnforcementActions is required when spec.enforcementAction is scoped")
	}
	knownPoints := []string{AuditPoint, GatorPoint, "validation.gatekeeper.sh", "vap.k8s.io", "*"}
	var actions []string
	for i, entry := range scoped {
		path := fmt.Sprintf("spec.scopedEnforcementActions[%d]", i)
		if err := strict.OneOf(path+".action", entry.Action, finding.Deny, finding.DryRun, finding.Warn); err != nil {
			return action{}, err
		}
		if len(entry.Points) == 0 {
			return action{}, fmt.Errorf("%s.enforcementPoints is empty", path)
		}
		for _, named := range entry.Points {
			if err := strict.OneOf(path+".enforcementPoints", named.Name, knownPoints...); err != nil {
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
