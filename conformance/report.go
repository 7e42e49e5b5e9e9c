package conformance

import (
	"encoding/xml"
	"fmt"
	"strings"
)

// Report is the outcome of a run.
type Report struct {
	// Version is that of this format.
	Version   int    `json:"report_version"`
	Passed    bool   `json:"passed"`
	Namespace string `json:"namespace"`
	// Nodes are those that could get the pods. LeftOut says why each other could not.
	Nodes   []string `json:"nodes"`
	LeftOut []string `json:"left_out"`
	Slow    float64  `json:"slow"`
	Seconds float64  `json:"seconds"`
	Checks  []Result `json:"checks"`
	// Error is why the run was cut short, or what it left behind.
	Error string `json:"error,omitzero"`
}

// Result is the outcome of a check.
type Result struct {
	Name    string `json:"name"`
	Passed  bool   `json:"passed"`
	Failure string `json:"failure,omitzero"`
	// Skipped says why the check could not run on this cluster. It has then neither passed nor failed.
	Skipped string   `json:"skipped,omitzero"`
	Seconds float64  `json:"seconds"`
	Figures []Figure `json:"figures"`
}

// Figure is a count or a time that a check has measured.
type Figure struct {
	Name  string  `json:"name"`
	Value float64 `json:"value"`
	// Unit is empty for a count.
	Unit string `json:"unit,omitzero"`
	// Bound, unless 0, is the most that passes.
	Bound float64 `json:"bound,omitzero"`
}

func (f Figure) String() string {
	text := strings.TrimSpace(fmt.Sprintf("%s: %v %s", f.Name, f.Value, f.Unit))
	if f.Bound != 0 {
		text += fmt.Sprintf(" (at most %v)", f.Bound)
	}
	return text
}

// Failed counts the checks that failed.
func (r Report) Failed() (count int) {
	for _, result := range r.Checks {
		if result.Failure != "" {
			count++
		}
	}
	return count
}

// Skipped counts the checks that could not run.
func (r Report) Skipped() (count int) {
	for _, result := range r.Checks {
		if result.Skipped != "" {
			count++
		}
	}
	return count
}

type junitSuite struct {
	XMLName    xml.Name        `xml:"testsuite"`
	Name       string          `xml:"name,attr"`
	Tests      int             `xml:"tests,attr"`
	Failures   int             `xml:"failures,attr"`
	Skipped    int             `xml:"skipped,attr"`
	Errors     int             `xml:"errors,attr"`
	Time       string          `xml:"time,attr"`
	Properties []junitProperty `xml:"properties>property"`
	Cases      []junitCase     `xml:"testcase"`
}

type junitProperty struct {
	Name  string `xml:"name,attr"`
	Value string `xml:"value,attr"`
}

type junitCase struct {
	Name    string        `xml:"name,attr"`
	Class   string        `xml:"classname,attr"`
	Time    string        `xml:"time,attr,omitempty"`
	Failure *junitMessage `xml:"failure"`
	Skipped *junitMessage `xml:"skipped"`
	Error   *junitMessage `xml:"error"`
	Output  string        `xml:"system-out,omitempty"`
}

type junitMessage struct {
	Message string `xml:"message,attr"`
}

// JUnit is the report as the XML that CI systems read.
func (r Report) JUnit() ([]byte, error) {
	const name = "zero.conformance"
	suite := junitSuite{Name: name, Failures: r.Failed(), Skipped: r.Skipped(), Time: fmt.Sprintf("%.3f", r.Seconds),
		Properties: []junitProperty{{"nodes", strings.Join(r.Nodes, ",")}, {"slow", fmt.Sprint(r.Slow)}}}
	for _, result := range r.Checks {
		entry := junitCase{Name: result.Name, Class: name, Time: fmt.Sprintf("%.3f", result.Seconds)}
		for _, figure := range result.Figures {
			entry.Output += figure.String() + "\n"
		}
		if result.Skipped != "" {
			entry.Skipped = &junitMessage{result.Skipped}
		} else if !result.Passed {
			entry.Failure = &junitMessage{result.Failure}
		}
		suite.Cases = append(suite.Cases, entry)
	}
	if r.Error != "" {
		suite.Errors, suite.Cases = 1, append(suite.Cases, junitCase{Name: "run", Class: name, Error: &junitMessage{r.Error}})
	}
	suite.Tests = len(suite.Cases)
	text, err := xml.MarshalIndent(suite, "", "  ")
	return fmt.Appendf(nil, "%s%s\n", xml.Header, text), err
}
