package replication

import (
	"encoding/json"
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/shardkeeper/shardkeeper/internal/ledger/feed"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// source is a followed feed, and what has been made of it.
type source struct {
	pool.Source
	follower *feed.Follower
	// synced means that it has been whole.
	synced bool
	// documents holds a resource, by the name of each view that has it.
	documents  map[string]*Document
	configMaps map[object.Key]*ConfigMap
}

// filterFor reports whether a view has the source, and through what filter.
func (s *source) filterFor(view View) (Filter, bool) {
	switch s.Role {
	case pool.RolePolicies:
		return Filter{}, view.Policies
	case pool.RoleData:
		return Filter{}, view.Data
	default:
		filter, listed := view.Filters[s.Path[len(s.Path)-1]]
		return filter, listed || view.Filters == nil
	}
}

func (s *source) applyObjects(changes []object.Raw, views []View) error {
	for _, view := range views {
		filter, included := s.filterFor(view)
		if !included {
			continue
		}
		filtered, err := filter.apply(changes)
		if err != nil {
			return err
		}
		if old := s.documents[view.Name]; old == nil {
			s.documents[view.Name] = newDocument(s.Role, s.Path, new(Tree).With(filtered))
		} else if tree := old.With(filtered); tree != old.Tree {
			s.documents[view.Name] = newDocument(s.Role, s.Path, tree)
		}
	}
	return nil
}

// apply turns the objects that are not selected into deletions.
func (f Filter) apply(changes []object.Raw) ([]object.Raw, error) {
	filtered := slices.Clone(changes)
	for i, raw := range filtered {
		selected := raw.Namespace == "" || len(f.Namespaces) == 0 || slices.Contains(f.Namespaces, raw.Namespace)
		if selected && f.Labels != nil && !raw.Deleted() {
			var head struct {
				Metadata struct {
					Labels labels.Set `json:"labels"`
				} `json:"metadata"`
			}
			if err := json.Unmarshal(raw.Body, &head); err != nil {
				return nil, err
			}
			selected = f.Labels.Matches(head.Metadata.Labels)
		}
		if !selected {
			filtered[i] = object.Raw{Key: raw.Key}
		}
	}
	return filtered, f.Prune(filtered)
}

func (s *source) applyConfigMaps(changes []object.Raw, saved lastGoodLookup) error {
	for _, raw := range changes {
		if raw.Deleted() {
			delete(s.configMaps, raw.Key)
			continue
		}
		parsed, err := newConfigMap(s.Role, raw, s.configMaps[raw.Key], saved)
		if err != nil {
			return err
		}
		s.configMaps[raw.Key] = parsed
	}
	return nil
}
