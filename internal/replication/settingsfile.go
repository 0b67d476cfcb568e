package replication

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	sigsjson "sigs.k8s.io/json"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// settingsFile is the file that --replication-config names.
type settingsFile struct {
	Resources []resourceEntry `json:"resources"`
	Bundles   []bundleEntry   `json:"bundles"`
}

type filterEntry struct {
	Resource string   `json:"resource"`
	Labels   string   `json:"labelSelector"`
	Keep     []string `json:"keep"`
	Drop     []string `json:"drop"`
}

type resourceEntry struct {
	filterEntry
	Fields  string   `json:"fieldSelector"`
	Ignored []string `json:"ignoreNamespaces"`
}

type bundleEntry struct {
	Name      string `json:"name"`
	Resources []struct {
		filterEntry
		Namespaces []string `json:"namespaces"`
	} `json:"resources"`
	Policies bool `json:"policies"`
	Data     bool `json:"data"`
	BundleOptions
}

// AddFile adds the resources and bundles in the text of a YAML or JSON file.
func (s *Settings) AddFile(path string, text []byte) error {
	value, failure := manifest.ParseValue(path, text)
	if failure != nil {
		return failure
	}
	var file settingsFile
	encoded, _ := json.Marshal(value)
	unknown, err := sigsjson.UnmarshalStrict(encoded, &file)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		err = fmt.Errorf("%s cannot be a %s", cmp.Or(mismatch.Field, "the file"), mismatch.Value)
	}
	errs := append([]error{err}, unknown...)
	if len(file.Resources)+len(file.Bundles)+len(unknown) == 0 && err == nil {
		errs = append(errs, errors.New("it has no resources and no bundles"))
	}
	for i, entry := range file.Resources {
		err := s.addEntry(entry)
		if slices.ContainsFunc(file.Resources[:i], func(e resourceEntry) bool { return e.Resource == entry.Resource }) {
			err = fmt.Errorf("%s is listed twice", entry.Resource)
		}
		errs = append(errs, prefixError(fmt.Sprintf("resources[%d]", i), err))
	}
	for i, entry := range file.Bundles {
		err := s.addBundle(entry)
		if slices.ContainsFunc(file.Bundles[:i], func(e bundleEntry) bool { return e.Name == entry.Name }) {
			err = fmt.Errorf("there is a bundle named %s already", entry.Name)
		}
		errs = append(errs, prefixError(fmt.Sprintf("bundles[%d]", i), err))
	}
	for i, err := range errs {
		errs[i] = prefixError(path, err)
	}
	return errors.Join(errs...)
}

func prefixError(place string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", place, err)
}

func (e filterEntry) parse() (filter Filter, err error) {
	if e.Labels != "" {
		if filter.Labels, err = labels.Parse(e.Labels); err != nil {
			return filter, prefixError("labelSelector", err)
		}
	}
	var keepErr, dropErr error
	filter.Keep, keepErr = parsePaths(e.Keep)
	filter.Drop, dropErr = parsePaths(e.Drop)
	return filter, cmp.Or(prefixError("keep", keepErr), prefixError("drop", dropErr))
}

func parsePaths(texts []string) (paths []object.FieldPath, err error) {
	for _, text := range texts {
		path, err := object.ParseFieldPath(text)
		if err != nil {
			return nil, err
		}
		paths = append(paths, path)
	}
	return paths, nil
}

func checkNamespaces(names []string) error {
	if i := slices.IndexFunc(names, func(name string) bool { return len(validation.IsDNS1123Label(name)) > 0 }); i >= 0 {
		return fmt.Errorf("%q is not the name of a namespace", names[i])
	}
	return nil
}

func (s *Settings) addEntry(entry resourceEntry) error {
	resource, resourceErr := ParseResource(entry.Resource)
	filter, filterErr := entry.parse()
	_, fieldsErr := fields.ParseSelector(entry.Fields)
	resource.Selection = object.Selection{LabelSelector: entry.Labels, FieldSelector: entry.Fields, FieldFilter: filter.FieldFilter}
	resource.IgnoredNamespaces = entry.Ignored
	s.Add(resource)
	ignoredErr := checkNamespaces(entry.Ignored)
	return cmp.Or(resourceErr, filterErr, prefixError("fieldSelector", fieldsErr), prefixError("ignoreNamespaces", ignoredErr))
}

func (s *Settings) addBundle(entry bundleEntry) error {
	empty := len(entry.Resources) == 0 && !entry.Policies && !entry.Data
	switch {
	case !regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`).MatchString(entry.Name):
		return fmt.Errorf("name is %q, but must be up to 63 letters, digits, dots, dashes and underscores", entry.Name)
	case entry.Name == DefaultView && !empty:
		return fmt.Errorf("there is a bundle named %s already; it holds everything, and takes only deltas and ownedPackages", entry.Name)
	case entry.Name == DefaultView:
		s.Default = entry.BundleOptions
		return nil
	case empty:
		return errors.New("it has no resources, policies or data")
	}
	view := View{
		Name: entry.Name, Filters: map[string]Filter{}, Policies: entry.Policies, Data: entry.Data, BundleOptions: entry.BundleOptions,
	}
	for i, resource := range entry.Resources {
		filter, err := resource.parse()
		plural := strings.ToLower(resource.Resource[strings.LastIndex(resource.Resource, "/")+1:])
		if _, repeated := view.Filters[plural]; repeated || plural == "" {
			err = errors.New("resource must name one that is not listed yet")
		}
		if err := cmp.Or(err, prefixError("namespaces", checkNamespaces(resource.Namespaces))); err != nil {
			return prefixError(fmt.Sprintf("resources[%d]", i), err)
		}
		filter.Namespaces = resource.Namespaces
		view.Filters[plural] = filter
	}
	s.Views = append(s.Views, view)
	return nil
}
