package replication

import (
	"encoding/json"
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// source holds what has been read from one feed.
type source struct {
	pool.Source
	// synced means that the feed has been read in full at least once.
	synced bool
	// documents holds a resource's objects, filtered for each view that includes it, by view name.
	documents  map[string]*Document
	configMaps map[object.Key]*ConfigMap
}

func (s *source) filterFor(view View) (filter Filter, included bool) {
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

// apply prunes the selected objects, and turns the others into deletions, since they may have been selected before.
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

func (s *source) applyConfigMaps(changes []object.Raw, saved map[string]string) (err error) {
	for _, raw := range changes {
		if raw.Deleted() {
			delete(s.configMaps, raw.Key)
		} else if s.configMaps[raw.Key], err = newConfigMap(s.Role, raw, s.configMaps[raw.Key], saved); err != nil {
			return err
		}
	}
	return nil
}
