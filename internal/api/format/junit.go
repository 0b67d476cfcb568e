package format

import (
	"encoding/xml"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

type (
	junitReport struct {
		XMLName xml.Name `xml:"testsuites"`
		junitCounts
		Suites []junitSuite `xml:"testsuite"`
	}
	junitSuite struct {
		junitCounts
		Cases []junitCase `xml:"testcase"`
	}
	junitCounts struct {
		Name     string `xml:"name,attr"`
		Tests    int    `xml:"tests,attr"`
		Failures int    `xml:"failures,attr"`
		Errors   int    `xml:"errors,attr"`
		Skipped  int    `xml:"skipped,attr"`
	}
	junitCase struct {
		Class   string        `xml:"classname,attr"`
		Name    string        `xml:"name,attr"`
		File    string        `xml:"file,attr,omitempty"`
		Line    int           `xml:"line,attr,omitempty"`
		Failure *junitMessage `xml:"failure"`
		Error   *junitMessage `xml:"error"`
		Skipped *junitMessage `xml:"skipped"`
		Output  string        `xml:"system-out,omitempty"`
	}
	junitMessage struct {
		Message string `xml:"message,attr"`
		Text    string `xml:",chardata"`
	}
)

func (c *junitCounts) count(test junitCase) {
	c.Tests++
	switch {
	case test.Failure != nil:
		c.Failures++
	case test.Error != nil:
		c.Errors++
	case test.Skipped != nil:
		c.Skipped++
	}
}

func (r *junitReport) addSuite(name string, cases []junitCase) {
	suite := junitSuite{junitCounts: junitCounts{Name: name}, Cases: cases}
	for i := range cases {
		cases[i].Class = name
		suite.count(cases[i])
		r.count(cases[i])
	}
	r.Suites = append(r.Suites, suite)
}

// writeJUnit makes a suite of each constraint, and a case of each object with findings. The
// report fails exactly when an audit would not exit 0.
func writeJUnit(out io.Writer, findings []finding.Finding, summary Summary) error {
	cases := map[finding.Constraint][]junitCase{}
	for len(findings) > 0 {
		first, n := findings[0], 1
		for n < len(findings) && findings[n].Constraint == first.Constraint && findings[n].Object == first.Object {
			n++
		}
		cases[first.Constraint] = append(cases[first.Constraint], newCase(findings[:n], summary.Gate))
		findings = findings[n:]
		summary.Constraints = append(summary.Constraints, first.Constraint)
	}
	report := junitReport{junitCounts: junitCounts{Name: "shardkeeper"}}
	report.addSuite("coverage", coverageCases(summary.Problems))
	for _, c := range constraintsOf(nil, summary) {
		if len(cases[c]) > 0 {
			report.addSuite(c.String(), cases[c])
		} else if !finding.HasGap(summary.Problems) {
			report.addSuite(c.String(), []junitCase{{Name: "no findings"}})
		}
	}
	return report.write(out)
}

// TestCase is the result of one case of a test suite.
type TestCase struct {
	Suite string `json:"suite"`
	Name  string `json:"name"`
	// Failure is empty unless the case has failed, and Error unless the suite cannot be run.
	Failure string `json:"failure,omitempty"`
	Error   string `json:"error,omitempty"`
	Skipped bool   `json:"skipped,omitempty"`
}

// WriteTestsAsJUnit needs the cases of each suite to be adjacent.
func WriteTestsAsJUnit(out io.Writer, tests []TestCase) error {
	remark := func(text string) *junitMessage {
		if text == "" {
			return nil
		}
		first, _, _ := strings.Cut(text, "\n")
		return &junitMessage{Message: first, Text: text}
	}
	report := junitReport{junitCounts: junitCounts{Name: "shardkeeper verify"}}
	var cases []junitCase
	for i, test := range tests {
		next := junitCase{Name: test.Name, File: test.Suite, Failure: remark(test.Failure), Error: remark(test.Error)}
		if test.Skipped {
			next.Skipped = &junitMessage{}
		}
		cases = append(cases, next)
		if i+1 == len(tests) || tests[i+1].Suite != test.Suite {
			report.addSuite(test.Suite, cases)
			cases = nil
		}
	}
	return report.write(out)
}

func (r *junitReport) write(out io.Writer) error {
	text, err := xml.MarshalIndent(r, "", "  ")
	if err == nil {
		_, err = io.WriteString(out, xml.Header+string(text)+"\n")
	}
	return err
}

func coverageCases(problems []finding.Problem) (cases []junitCase) {
	for _, problem := range problems {
		if problem.IsGap() {
			message := &junitMessage{Message: problem.Message, Text: problem.String()}
			cases = append(cases, junitCase{Name: problem.Subject.String(), Error: message})
		}
	}
	if cases == nil {
		return []junitCase{{Name: "the audit is complete"}}
	}
	return cases
}

func describeExemption(e *finding.Exemption) string {
	return fmt.Sprintf("exempt by %s until %s (%s)", e.Name, timeCell(e.ExpiresAt), e.Reason)
}

// newCase takes the findings of one constraint on one object.
func newCase(findings []finding.Finding, gate Gate) junitCase {
	first := findings[0]
	test := junitCase{Name: first.Object.Kind + " " + first.Object.Path(), File: first.Source.File, Line: first.Source.Line}
	var lines []string
	var failure string
	for _, found := range findings {
		line := found.Action() + ": " + found.Message
		switch {
		case found.Change == finding.Fixed:
			line = "fixed: " + found.Message
		case found.Exempt():
			line = describeExemption(found.Exemption) + ": " + found.Message
		case found.Baselined:
			line = "in the baseline: " + found.Message
		case gate.Fails(found) && failure == "":
			failure = line
		}
		lines = append(lines, line)
	}
	for _, field := range [][2]string{{"severity", string(first.Severity)}, {"owner", first.Owner}, {"remediation", first.Remediation}} {
		if field[1] != "" {
			lines = append(lines, field[0]+": "+field[1])
		}
	}
	text := strings.Join(lines, "\n")
	switch remaining := slices.IndexFunc(findings, func(f finding.Finding) bool { return f.Change != finding.Fixed }); {
	case failure != "":
		test.Failure = &junitMessage{Message: failure, Text: text}
	case remaining >= 0:
		test.Skipped = &junitMessage{Message: lines[remaining], Text: text}
	default:
		test.Name, test.Output = test.Name+" (fixed)", text
	}
	return test
}
