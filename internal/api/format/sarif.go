package format

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

// The parts of SARIF 2.1.0 that findings need.
type (
	sarifLog struct {
		Schema  string     `json:"$schema"`
		Version string     `json:"version"`
		Runs    []sarifRun `json:"runs"`
	}
	sarifRun struct {
		Tool struct {
			Driver sarifDriver `json:"driver"`
		} `json:"tool"`
		Invocations []sarifInvocation `json:"invocations"`
		Results     []sarifResult     `json:"results"`
	}
	sarifDriver struct {
		Name    string      `json:"name"`
		Version string      `json:"version"`
		Rules   []sarifRule `json:"rules"`
	}
	sarifRule struct {
		ID               string              `json:"id"`
		ShortDescription sarifText           `json:"shortDescription"`
		Help             *sarifText          `json:"help,omitempty"`
		Properties       sarifRuleProperties `json:"properties,omitzero"`
	}
	sarifRuleProperties struct {
		Tags  []string `json:"tags,omitempty"`
		Score string   `json:"security-severity,omitempty"`
	}
	sarifSuppression struct {
		Kind          string `json:"kind"`
		Status        string `json:"status"`
		Justification string `json:"justification"`
	}
	sarifText struct {
		Text string `json:"text"`
	}
	sarifInvocation struct {
		Successful    bool                `json:"executionSuccessful"`
		Notifications []sarifNotification `json:"toolExecutionNotifications,omitempty"`
	}
	sarifNotification struct {
		Level   string    `json:"level"`
		Message sarifText `json:"message"`
	}
	sarifResult struct {
		RuleID        string             `json:"ruleId"`
		RuleIndex     int                `json:"ruleIndex"`
		Kind          string             `json:"kind,omitempty"`
		Level         string             `json:"level"`
		Message       sarifText          `json:"message"`
		Locations     []sarifLocation    `json:"locations"`
		Fingerprints  map[string]string  `json:"partialFingerprints"`
		BaselineState string             `json:"baselineState,omitempty"`
		Suppressions  []sarifSuppression `json:"suppressions,omitempty"`
		Properties    sarifProperties    `json:"properties"`
	}
	sarifProperties struct {
		Action  string          `json:"enforcementAction"`
		Details json.RawMessage `json:"details,omitempty"`
		Error   bool            `json:"error,omitempty"`
		Stale   bool            `json:"stale,omitempty"`
		finding.Triage
	}
	sarifLocation struct {
		Physical sarifPhysicalLocation  `json:"physicalLocation"`
		Logical  []sarifLogicalLocation `json:"logicalLocations"`
	}
	sarifPhysicalLocation struct {
		Artifact struct {
			URI string `json:"uri"`
		} `json:"artifactLocation"`
		Region struct {
			StartLine int `json:"startLine"`
		} `json:"region"`
	}
	sarifLogicalLocation struct {
		Name          string `json:"name"`
		QualifiedName string `json:"fullyQualifiedName"`
		Kind          string `json:"kind"`
	}
)

const sarifSchema = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"

func writeSARIF(out io.Writer, findings []finding.Finding, summary Summary) error {
	run := sarifRun{Invocations: []sarifInvocation{newInvocation(summary.Problems)}, Results: make([]sarifResult, len(findings))}
	driver, rules := sarifDriver{Name: "Shardkeeper", Version: summary.Version, Rules: []sarifRule{}}, map[finding.Constraint]int{}
	for _, c := range constraintsOf(findings, summary) {
		rules[c] = len(driver.Rules)
		driver.Rules = append(driver.Rules, sarifRule{ID: c.String(), ShortDescription: sarifText{Text: c.String()}})
	}
	folder, _ := os.Getwd()
	for i, found := range findings {
		run.Results[i] = newResult(found, folder)
		run.Results[i].RuleIndex = rules[found.Constraint]
		driver.Rules[rules[found.Constraint]].describe(found.Guidance)
		switch result := &run.Results[i]; {
		case found.Change == finding.Fixed:
			// The text says so too, for readers that ignore the kind and the state.
			result.Kind, result.Level, result.BaselineState, result.Message.Text = "pass", "none", "absent", "Fixed: "+result.Message.Text
		case found.Change == finding.Exempted:
			result.BaselineState = "updated"
		case found.Baselined:
			result.BaselineState = "unchanged"
		case summary.Baseline || found.Change == finding.Added:
			result.BaselineState = "new"
		}
	}
	run.Tool.Driver = driver
	return newEncoder(out).Encode(sarifLog{Schema: sarifSchema, Version: "2.1.0", Runs: []sarifRun{run}})
}

// describe uses the score and the tag by which GitHub ranks and filters alerts. Each score is in the middle of its band.
func (r *sarifRule) describe(g finding.Guidance) {
	r.Properties = sarifRuleProperties{Score: [...]string{"", "0.0", "2.0", "5.5", "8.0", "9.5"}[g.Severity.Rank()]}
	if g.Severity != "" {
		r.Properties.Tags = append(r.Properties.Tags, "security")
	}
	if g.Category != "" && !slices.Contains(r.Properties.Tags, g.Category) {
		r.Properties.Tags = append(r.Properties.Tags, g.Category)
	}
	if g.Remediation != "" {
		r.Help = new(plainText(g.Remediation))
	}
}

// constraintsOf returns those that were audited or have findings, in order.
func constraintsOf(findings []finding.Finding, summary Summary) []finding.Constraint {
	all := slices.Clone(summary.Constraints)
	for i, found := range findings {
		if i == 0 || found.Constraint != findings[i-1].Constraint {
			all = append(all, found.Constraint)
		}
	}
	slices.SortFunc(all, func(a, b finding.Constraint) int { return strings.Compare(a.String(), b.String()) })
	return slices.Compact(all)
}

func newInvocation(problems []finding.Problem) sarifInvocation {
	invocation := sarifInvocation{Successful: !finding.HasGap(problems)}
	for _, problem := range problems {
		level := "note"
		if problem.IsGap() {
			level = "error"
		}
		invocation.Notifications = append(invocation.Notifications, sarifNotification{Level: level, Message: plainText(problem.String())})
	}
	return invocation
}

func newResult(found finding.Finding, folder string) sarifResult {
	name := path.Join(found.Object.Group, found.Object.Kind) + "/" + found.Object.Path()
	location := sarifLocation{Logical: []sarifLogicalLocation{{Name: found.Object.Name, QualifiedName: name, Kind: "resource"}}}
	// GitHub refuses a result without a file, so an object from a cluster or a pipe uses its name as the file.
	location.Physical.Artifact.URI = fileURI(cmp.Or(found.Source.File, name), folder)
	location.Physical.Region.StartLine = max(found.Source.Line, 1)
	level := "note"
	if found.Denies() {
		level = "error"
	} else if strings.Contains(found.Action(), finding.Warn) {
		level = "warning"
	}
	fingerprint := sha256.Sum256([]byte(found.Constraint.String() + "\x00" + name + "\x00" + found.Message))
	var suppressions []sarifSuppression
	if found.Exempt() {
		suppressions = []sarifSuppression{{Kind: "external", Status: "accepted", Justification: describeExemption(found.Exemption)}}
	}
	return sarifResult{
		RuleID: found.Constraint.String(), Level: level, Suppressions: suppressions, Locations: []sarifLocation{location},
		Message:      plainText(found.Object.Kind + " " + found.Object.Path() + ": " + found.Message),
		Fingerprints: map[string]string{"finding/v1": fmt.Sprintf("%x", fingerprint)},
		Properties: sarifProperties{
			Action: found.Action(), Details: found.Details, Error: found.Error, Stale: found.Stale, Triage: found.Triage,
		},
	}
}

// plainText escapes what SARIF would take for a link or a placeholder.
func plainText(text string) sarifText {
	if strings.Contains(text, "](") {
		text = strings.NewReplacer(`\`, `\\`, "[", `\[`, "]", `\]`).Replace(text)
	}
	return sarifText{Text: strings.ReplaceAll(strings.ReplaceAll(text, "{", "{{"), "}", "}}")}
}

// fileURI is relative for a file below the folder, since that is what code hosts match with a repository.
func fileURI(file, folder string) string {
	if relative, err := filepath.Rel(folder, file); err == nil && filepath.IsLocal(relative) {
		file = relative
	}
	uri := url.URL{Path: filepath.ToSlash(filepath.Clean(file))}
	if filepath.IsAbs(file) {
		uri.Scheme = "file"
	}
	return uri.String()
}
