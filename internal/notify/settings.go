package notify

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/policy/match"
	"github.com/shardkeeper/shardkeeper/internal/policy/strict"
)

const maxTargets = 200

// Settings is the file that --notifications names.
type Settings struct {
	// Cluster names the cluster in each notification, and PageURL is the address of the web page. Both may be empty.
	Cluster, PageURL string
	// GroupWait is the least time between two looks for changes. GapAfter is how long a gap lasts before it is notified.
	GroupWait, GapAfter time.Duration
	Targets             []Target
}

// Target is where some notifications go.
type Target struct {
	Name  string
	route route
	// gaps means that it is told when the audit is incomplete.
	gaps     bool
	receiver receiver
}

// route selects the findings that match all of its fields.
type route struct {
	Owners     []string    `json:"owners"`
	Namespaces match.Globs `json:"namespaces"`
	Severities []string    `json:"severities"`
}

// selects takes an object's finding.Object.Scope.
func (r route) selects(owner, namespace string, severity finding.Severity) bool {
	has := func(values []string, value string) bool {
		return len(values) == 0 || slices.Contains(values, finding.OrNone(value))
	}
	return has(r.Owners, owner) && has(r.Severities, string(severity)) &&
		(len(r.Namespaces) == 0 || (namespace != "" && r.Namespaces.Matches(namespace)))
}

func (r route) selectsFinding(found *finding.Finding) bool {
	return r.selects(found.Owner, found.Object.Scope(), found.Severity)
}

type settingsFile struct {
	Cluster   string       `json:"cluster"`
	PageURL   string       `json:"pageURL"`
	GroupWait string       `json:"groupWait"`
	GapAfter  string       `json:"gapAfter"`
	Targets   []targetFile `json:"targets"`
}

type targetFile struct {
	Name  string `json:"name"`
	Match route  `json:"match"`
	Gaps  *bool  `json:"gaps"`

	Webhook      *webhook      `json:"webhook"`
	Slack        *slack        `json:"slack"`
	Alertmanager *alertmanager `json:"alertmanager"`
}

// ReadSettings also checks the files that the settings name. Its errors never quote a URL or a secret.
func ReadSettings(path string) (Settings, error) {
	text, err := manifest.ReadSmallFile(path)
	if err != nil {
		return Settings{}, err
	}
	value, failure := manifest.ParseValue(path, text)
	if failure != nil {
		return Settings{}, failure
	}
	var file settingsFile
	unknown, err := strict.Decode(value, &file)
	var settings Settings
	if err = cmp.Or(err, unknown); err == nil {
		settings, err = file.parse()
	}
	if err != nil {
		return settings, fmt.Errorf("%s: %w", path, err)
	}
	return settings, nil
}

func (f settingsFile) parse() (s Settings, err error) {
	s = Settings{Cluster: f.Cluster, PageURL: f.PageURL}
	if s.GroupWait, err = api.ParseAge(cmp.Or(f.GroupWait, "10s")); err != nil {
		return s, fmt.Errorf("groupWait: %w", err)
	}
	if s.GapAfter, err = api.ParseAge(cmp.Or(f.GapAfter, "5m")); err != nil {
		return s, fmt.Errorf("gapAfter: %w", err)
	}
	if page, err := url.Parse(f.PageURL); f.PageURL != "" && (err != nil || !isWebURL(page) || page.Fragment != "" || page.User != nil) {
		return s, errors.New("pageURL must be the address of the web page, such as https://audit.example.com/")
	}
	if len(f.Targets) == 0 || len(f.Targets) > maxTargets {
		return s, fmt.Errorf("targets has %d entries, but must have from 1 to %d", len(f.Targets), maxTargets)
	}
	for i, entry := range f.Targets {
		target, err := entry.parse()
		if slices.ContainsFunc(s.Targets, func(t Target) bool { return t.Name == entry.Name }) {
			err = fmt.Errorf("another target is named %s too", entry.Name)
		}
		if err != nil {
			return s, fmt.Errorf("targets[%d]: %w", i, err)
		}
		s.Targets = append(s.Targets, target)
	}
	return s, nil
}

func (f targetFile) parse() (Target, error) {
	// A gap's message may name what is in any namespace, so a team's target gets none unless it asks.
	t := Target{Name: f.Name, route: f.Match, gaps: *cmp.Or(f.Gaps, new(len(f.Match.Owners)+len(f.Match.Namespaces) == 0))}
	var receivers []receiver
	if f.Webhook != nil {
		receivers = append(receivers, f.Webhook)
	}
	if f.Slack != nil {
		receivers = append(receivers, f.Slack)
	}
	if f.Alertmanager != nil {
		receivers = append(receivers, f.Alertmanager)
	}
	switch {
	case len(validation.IsDNS1123Label(f.Name)) > 0:
		return t, errors.New("name must be up to 63 lower-case letters, digits and dashes")
	case len(receivers) != 1:
		return t, errors.New("it must have exactly one of webhook, slack and alertmanager")
	}
	for field, values := range map[string][]string{"owners": f.Match.Owners, "severities": f.Match.Severities} {
		if (values != nil && len(values) == 0) || slices.Contains(values, "") {
			return t, fmt.Errorf("match.%s is empty; fill it in, or leave it out to match everything", field)
		}
	}
	if f.Match.Namespaces != nil && (len(f.Match.Namespaces) == 0 || slices.Contains(f.Match.Namespaces, "")) {
		return t, errors.New("match.namespaces is empty; fill it in, or leave it out to match everything")
	}
	for _, severity := range f.Match.Severities {
		if err := strict.OneOf("match.severities", severity, append(finding.Severities(), finding.None)...); err != nil {
			return t, err
		}
	}
	t.receiver = receivers[0]
	if err := t.receiver.check(); err != nil {
		return t, fmt.Errorf("%s.%w", t.receiver.kind(), err)
	}
	return t, f.Match.Namespaces.Validate("match.namespaces")
}

// CheckOwners returns an error if a target could never be told anything, because findings have no owners.
func (s Settings) CheckOwners(ownerKey string) error {
	for _, t := range s.Targets {
		if ownerKey == "" && len(t.route.Owners) > 0 {
			return fmt.Errorf("the target %s matches owners, which needs --owner-key", t.Name)
		}
	}
	return nil
}

func isWebURL(u *url.URL) bool { return (u.Scheme == "http" || u.Scheme == "https") && u.Host != "" }
