package format

import (
	"encoding/xml"
	"io"
	"strings"

	"github.com/shardkeeper/shardkeeper/internal/finding"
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
		Class   string       `xml:"classname,attr"`
		Name    string       `xml:"name,attr"`
		File    string       `xml:"file,attr,omitempty"`
		Line    int          `xml:"line,attr,omitempty"`
		Failure *junitRemark `xml:"failure"`
		Error   *junitRemark `xml:"error"`
		Skipped *junitRemark `xml:"skipped"`
	}
	junitRemark struct {
		Message string `xml:"message,attr"`
		Text    string `xml:",chardata"`
	}
)

func (c *junitCounts) count(test junitCase) {
	switch c.Tests++; {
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
// report is red exactly when an audit would not exit 0.
func writeJUnit(out io.Writer, findings []finding.Finding, outcome Outcome) error {
	cases := map[finding.Constraint][]junitCase{}
	for len(findings) > 0 {
		first, n := findings[0], 1
		for n < len(findings) && findings[n].Constraint == first.Constraint && findings[n].Object == first.Object {
			n++
		}
		cases[first.Constraint], findings = append(cases[first.Constraint], newCase(findings[:n])), findings[n:]
		outcome.Constraints = append(outcome.Constraints, first.Constraint)
	}
	report := junitReport{junitCounts: junitCounts{Name: "shardkeeper"}}
	report.addSuite("coverage", coverageCases(outcome.Problems))
	for _, c := range constraintsOf(nil, outcome) {
		if len(cases[c]) > 0 {
			report.addSuite(c.String(), cases[c])
		} else if !finding.HasGap(outcome.Problems) {
			report.addSuite(c.String(), []junitCase{{Name: "no findings"}})
		}
	}
	text, err := xml.MarshalIndent(report, "", "  ")
	if err == nil {
		_, err = io.WriteString(out, xml.Header+string(text)+"\n")
	}
	return err
}

func coverageCases(problems []finding.Problem) (cases []junitCase) {
	for _, problem := range problems {
		if problem.IsGap() {
			cases = append(cases, junitCase{Name: problem.Subject, Error: &junitRemark{Message: problem.Message, Text: problem.String()}})
		}
	}
	if cases == nil {
		return []junitCase{{Name: "the audit is complete"}}
	}
	return cases
}

// newCase takes the findings of one constraint on one object.
func newCase(findings []finding.Finding) junitCase {
	first := findings[0]
	test := junitCase{Name: first.Object.Kind + " " + first.Object.Path(), File: first.Source.File, Line: first.Source.Line}
	var lines []string
	var failure string
	for _, found := range findings {
		line := found.Action() + ": " + found.Message
		if found.Baselined {
			line = "in the baseline: " + found.Message
		} else if found.Denies() && failure == "" {
			failure = line
		}
		lines = append(lines, line)
	}
	if text := strings.Join(lines, "\n"); failure != "" {
		test.Failure = &junitRemark{Message: failure, Text: text}
	} else {
		test.Skipped = &junitRemark{Message: lines[0], Text: text}
	}
	return test
}
