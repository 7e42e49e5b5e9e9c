package strict

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

var testSchema = NewSchema([]byte(`{
	"type": "object", "additionalProperties": false,
	"properties": {
		"name": {"type": "string"}, "count": {"type": "integer"},
		"items": {"type": "array", "items": {"type": "object", "additionalProperties": {"type": "string"}}}
	}
}`), "")

type sample struct {
	Name  string              `json:"name"`
	Count int                 `json:"count"`
	Items []map[string]string `json:"items"`
}

func TestUnreadableDocuments(t *testing.T) {
	for _, test := range [][3]string{
		{"", "syntax", "empty"},
		{"name: web\npod:\n  containers: []\n", "syntax", "YAML"},
		{"# Comment\r\n\r\n---\r\n", "syntax", "ends in .yaml"},
		{`"name": "web"`, "syntax", "YAML"},
		{"{\n  // no\n}", "syntax", "line 2, column 3: JSON has no comments"},
		{"{\"name\": \"é\",\n}", "syntax", "line 1, column 13: a comma"},
		{"{\"name\": \"a\"\n \"count\": 1}", "syntax", "line 2, column 2"},
		{`{'name': 1}`, "syntax", "double quotes"},
		{`{"name": "C:\data"}`, "syntax", "backslash"},
		{`{"items": [`, "syntax", "ends early"},
		{"{\x00}\x00", "syntax", "UTF-16"},
		{"{\n\"name\": \"caf\xe9\"}", "encoding", "line 2, column 13"},
		{"\ufeff{\"name\": \"caf\xe9\"}", "encoding", "not UTF-8"},
		{"{}\n{}", "trailing_data", "line 2, column 1"},
		{"[]", "type", "must be an object"},
		{strings.Repeat("[", MaxDepth+1), "nesting", "64"},
		{"[" + strings.Repeat("0,", MaxValues) + "0]", "size", "values"},
		{strings.Repeat(" ", MaxBytes+1), "size", "8 MiB"},
	} {
		faults := testSchema.Decode([]byte(test[0]), new(sample))
		if len(faults) != 1 || faults[0].Rule != test[1] || !strings.Contains(faults[0].Message, test[2]) {
			t.Errorf("%.60q: got %+v, want %q", test[0], faults, test[1:])
		}
	}
}

func TestEveryFaultIsListedAndLocated(t *testing.T) {
	text := []byte("\ufeff" + `{
 "Name": "x", "count": 1.5,
 "items": [{}, {"a.b": "é", "a.b": "", "a.b": "", "c": null}]
} x`)
	var got []string
	for _, fault := range testSchema.Decode(text, new(sample)) {
		line, column, _ := Locate(text, fault.Field)
		got = append(got, fmt.Sprintf("%d:%d %s %s %v", line, column, fault.Field, fault.Rule, fault.Allowed))
	}
	want := []string{
		`3:29 items[1]["a.b"] duplicate_key []`,
		`0:0  trailing_data []`,
		`2:2 Name unknown_field [count items name]`,
		`2:15 count type [integer]`,
		`3:51 items[1].c type [string]`,
	}
	if !slices.Equal(got, want) {
		t.Errorf("got\n%s", strings.Join(got, "\n"))
	}
	for field, want := range map[string]string{"items[1].missing.x": "3:16", "items[1].a.b": "3:29", "items[7]": "3:2", "missing": "1:1"} {
		if line, column, ok := Locate(text, field); !ok || fmt.Sprintf("%d:%d", line, column) != want {
			t.Errorf("%s is at %d:%d, want %s", field, line, column, want)
		}
	}
}

func TestIntegersInAnySpelling(t *testing.T) {
	var got sample
	if faults := testSchema.Decode([]byte(`{"name": "a", "count": 1.0e3}`), &got); len(faults) > 0 || got.Count != 1000 || got.Name != "a" {
		t.Errorf("%+v: %v", got, faults)
	}
}

func TestAnswerIsBounded(t *testing.T) {
	faults := testSchema.Decode([]byte(`{"items": [{"`+strings.Repeat("k", 1<<20)+`": 1}`+strings.Repeat(", 1", 5000)+`]}`), new(sample))
	if len(faults) != MaxFaults+1 || faults[MaxFaults].Rule != RuleTooMany || len(fmt.Sprint(faults)) > 16<<10 {
		t.Errorf("%d faults in %d bytes", len(faults), len(fmt.Sprint(faults)))
	}
}

func TestSuggest(t *testing.T) {
	names := []string{"image", "memory_mib", "readiness", "working_dir", "env"}
	for typed, want := range map[string]string{"IMAGE": "image", "imgae": "image", "workingDir": "working_dir",
		"readinessProbe": "readiness", "environment": "env", "volumes": ""} {
		if got := Suggest(typed, names); (got == "") != (want == "") || !strings.Contains(got, want) {
			t.Errorf("%s: %s", typed, got)
		}
	}
}
