// Package strict decodes JSON that must match a schema exactly, and reports
// everything that is wrong with a document at once. No fault quotes a value of
// the document, since any value may be a secret.
package strict

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// The limits of a document and of the answer to it.
const (
	MaxBytes  = 8 << 20
	MaxDepth  = 64
	MaxValues = 250_000
	MaxFaults = 100
)

// The rules that callers tell apart.
const (
	RuleSize    = "size"            // the document is too large
	RuleOneOf   = "one_of"          // an object needs exactly one of several fields
	RuleTooMany = "too_many_faults" // ends a list that was cut at MaxFaults
)

// Fault is one thing wrong with a document.
type Fault struct {
	// Field is the path to the value, such as pod.containers[0].image. It is empty for the whole document.
	Field string `json:"field"`
	// Rule names the rule that the value breaks, such as required, unknown_field or enum.
	Rule string `json:"rule"`
	// Message says what is wrong and what to do about it.
	Message string `json:"message"`
	// Allowed lists the values, names or range that would be accepted.
	Allowed []string `json:"allowed"`
}

// String gives the field and the message.
func (f Fault) String() string {
	if f.Field == "" {
		return f.Message
	}
	return f.Field + ": " + f.Message
}

// Key is the path of an object's member: pod.files.conf, or pod.files.conf["app.toml"] for a key that is not one word.
func Key(parent, key string) string {
	switch {
	case len(key) > maxKeyBytes || key == "" || strings.ContainsFunc(key, breaksWord):
		return parent + bracketed(key)
	case parent == "":
		return key
	}
	return parent + "." + key
}

// Under moves faults into a field of a larger document, in place.
func Under(parent string, faults []Fault) []Fault {
	for i := range faults {
		faults[i].Field = parent + "." + faults[i].Field
	}
	return faults
}

// Index is the path of an array's item.
func Index(parent string, index int) string { return parent + "[" + strconv.Itoa(index) + "]" }

// maxKeyBytes keeps an answer small however long the document's keys are.
const maxKeyBytes = 256

func bracketed(key string) string {
	if len(key) > maxKeyBytes {
		key = strings.ToValidUTF8(key[:maxKeyBytes], "") + "…"
	}
	return "[" + strconv.Quote(key) + "]"
}

func breaksWord(r rune) bool {
	return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '_' && r != '-' && r != '$'
}

// within reports whether a field is the outer one or lies inside it.
func within(field, outer string) bool {
	rest, ok := strings.CutPrefix(field, outer)
	return ok && (rest == "" || outer == "" || rest[0] == '.' || rest[0] == '[')
}

// Merge adds the faults of later checks to those of decoding. It leaves out
// those that only follow from an earlier one, and cuts the list at MaxFaults.
func Merge(earlier, later []Fault) []Fault {
	merged := slices.Clone(earlier)
	for _, fault := range later {
		if len(merged) > MaxFaults {
			break
		}
		follows := slices.ContainsFunc(earlier, func(cause Fault) bool {
			return cause.Rule != ruleDuplicate && cause.Rule != ruleTrailing &&
				(within(fault.Field, cause.Field) || fault.Rule == RuleOneOf && within(cause.Field, fault.Field))
		})
		if !follows {
			merged = append(merged, fault)
		}
	}
	if len(merged) > MaxFaults {
		message := fmt.Sprintf("only the first %d faults are listed; correct them and try again", MaxFaults)
		merged = append(merged[:MaxFaults], Fault{Rule: RuleTooMany, Message: message})
	}
	return merged
}
